"""Fast stochastic gradient descent for linear models, with no scaling or tuning."""

from schuss._core import set_simd_level, simd_levels
from schuss._storage import load
from schuss.classifier import SGDClassifier
from schuss.cross_validation import SGDClassifierCV, SGDRegressorCV
from schuss.one_class import SGDOneClassSVM
from schuss.regressor import SGDRegressor

__all__ = [
    "SGDClassifier",
    "SGDClassifierCV",
    "SGDOneClassSVM",
    "SGDRegressor",
    "SGDRegressorCV",
    "load",
    "set_simd_level",
    "simd_levels",
]
