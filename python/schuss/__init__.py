"""Fast stochastic gradient descent for linear models, with no scaling or tuning."""

from schuss._core import __version__, set_simd_level, simd_levels
from schuss.classifier import SGDClassifier
from schuss.cross_validation import SGDClassifierCV, SGDRegressorCV
from schuss.formulas import loss, penalty
from schuss.interop import from_sklearn
from schuss.loading import load
from schuss.merging import merge
from schuss.one_class import SGDOneClassSVM
from schuss.plotting import plot_history
from schuss.regressor import SGDRegressor
from schuss.svmlight import SvmlightFile, load_svmlight

__all__ = [
    "SGDClassifier",
    "SGDClassifierCV",
    "SGDOneClassSVM",
    "SGDRegressor",
    "SGDRegressorCV",
    "SvmlightFile",
    "__version__",
    "from_sklearn",
    "load",
    "load_svmlight",
    "loss",
    "merge",
    "penalty",
    "plot_history",
    "set_simd_level",
    "simd_levels",
]
