"""Linear classifiers."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.callback import with_callbacks
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from schuss._base import LOG_PROBABILITY, PROBABILITY, SCORE, VALUE, BaseSGD
from schuss._docs import shared
from schuss._fitted import Fitted, learned
from schuss._streaming import BaseStreamingSGD
from schuss._targets import Classes, Labels, Targets, as_target, find_classes
from schuss._types import Array, Floats, Input, Seed


def _has_probabilities(estimator: Any) -> bool:
    if estimator.loss not in ("log_loss", "modified_huber"):
        raise AttributeError(f"probability estimates are not available for loss={estimator.loss!r}")
    return True


class BaseClassifier(ClassifierMixin, BaseSGD):
    """What a classifier predicts, however it is trained."""

    _task = "classification"

    def _discover(self, y: Input) -> tuple[Targets, Any]:
        y = as_target(y)
        if y.ndim == 2:
            labels = Labels(y.shape[1])
            return labels, labels.encode(y)
        classes, codes = find_classes(y)
        return Classes(classes), codes

    def _targets_of_weights(self, coef: Floats) -> Targets:
        if "classes_" in (self._edits or ()):
            return Classes(self.classes_)
        return self._fitted.targets if self._fitted else Classes(np.arange(max(len(coef), 2)))

    @learned
    def classes_(self, fitted: Fitted) -> Array:
        """The sorted classes; for a multilabel model, the numbers of the labels."""
        assert isinstance(fitted.targets, Classes | Labels)
        return fitted.targets.classes

    @learned
    def intercept_(self, fitted: Fitted) -> Floats:
        """The intercept of each linear model."""
        return fitted.weights()[1]

    @shared
    def predict(self, X: Input) -> Array:
        """Predict the class, or the labels, of each row.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_labels)
            The class with the highest score; or 0 or 1 for each label.
        """
        fitted, codes = self._predict(X, VALUE)
        return fitted.targets.classes[codes] if isinstance(fitted.targets, Classes) else codes

    @shared
    def decision_function(self, X: Input) -> Array:
        """Compute the score of each linear model.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            With two classes, one score, which is positive for `classes_[1]`.
        """
        return self._predict(X, SCORE)[1]

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    @shared
    def predict_proba(self, X: Input) -> Array:
        """Estimate probabilities. Only for "log_loss" and "modified_huber".

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            In the order of `classes_`.
        """
        return self._predict(X, PROBABILITY)[1]

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    @shared
    def predict_log_proba(self, X: Input) -> Array:
        """Compute the logarithm of `predict_proba`, without underflow.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            In the order of `classes_`.
        """
        return self._predict(X, LOG_PROBABILITY)[1]


@shared
class SGDClassifier(BaseClassifier, BaseStreamingSGD):
    """A linear classifier, such as a support vector machine or logistic regression.

    It takes the place of `sklearn.linear_model.SGDClassifier`, and needs no scaler in front of it.

    Parameters
    ----------
    {classes}
    {penalty}
    {alpha}
    {training}
    {patience}
    {running}
    {half_life}

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted classes.
    intercept_ : ndarray
        The intercept of each linear model: one for two classes, and otherwise one for each class.
    {attributes}
    {progressive}

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from schuss import SGDClassifier
    >>> X, y = load_wine(return_X_y=True)
    >>> SGDClassifier(random_state=0).fit(X, y).score(X, y) > 0.97
    True
    """

    def __init__(
        self,
        loss: str = "hinge",
        *,
        penalty: str | None = "l2",
        alpha: float | None = None,
        l1_ratio: float | None = 0.15,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float | None = 1e-3,
        shuffle: bool = True,
        verbose: int = 0,
        epsilon: float | None = None,
        n_jobs: int | None = None,
        random_state: Seed = None,
        learning_rate: str = "auto",
        eta0: float | None = None,
        power_t: float | None = None,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        class_weight: dict[Any, float] | str | None = None,
        warm_start: bool = False,
        average: bool | int = False,
        multi_class: str = "ovr",
        positive: bool = False,
        solver: str = "sgd",
        penalty_scale: Input = "auto",
        half_life: float | None = None,
    ) -> None:
        self._keep(locals())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @shared
    @with_callbacks  # type: ignore[untyped-decorator]
    def fit(
        self,
        X: Input,
        y: Input,
        coef_init: Input = None,
        intercept_init: Input = None,
        sample_weight: Input = None,
        *,
        X_val: Input = None,
        y_val: Input = None,
        sample_weight_val: Input = None,
    ) -> Self:
        """Train a new model.

        Parameters
        ----------
        {X}
        y : array-like of shape (n_samples,), or indicator matrix of shape (n_samples, n_labels)
            The class, or the labels, of each row.
        {weight}
        {start}

        {self}
        """
        return self._fit(X, y, sample_weight, (coef_init, intercept_init), (X_val, y_val, sample_weight_val))

    @shared
    def partial_fit(self, X: Input, y: Input, classes: Input = None, sample_weight: Input = None) -> Self:
        """Take one step on each row of a batch.

        Parameters
        ----------
        {X}
        y : array-like of shape (n_samples,), or indicator matrix of shape (n_samples, n_labels)
            The class, or the labels, of each row.
        classes : array-like, default=None
            All the classes. If the first call names them, any other label is an error. If it
            doesn't, classes are added as they appear.
        {weight}

        {self}
        """
        fitted = self._fitted
        if fitted is None and not self.__sklearn_is_fitted__():
            y = as_target(y)
            if y.ndim == 2:
                return self._partial_fit(X, y, sample_weight)
            return self._partial_fit(X, y, sample_weight, _first_classes(y, classes))
        if classes is not None:
            known = self.classes_.tolist() if self._edits else fitted.targets.classes.tolist()  # type: ignore[union-attr]
            if np.asarray(classes).tolist() != known and np.unique(classes).tolist() != known:
                raise ValueError(
                    f"`classes={classes!r}` is not the same as on last call to partial_fit, was: {known}"
                )
        return self._partial_fit(X, y, sample_weight)


def _first_classes(y: Array, classes: Input) -> Classes:
    if classes is None:
        return Classes(find_classes(y)[0], growing=True)
    named = find_classes(
        np.asarray(list(classes) if isinstance(classes, set | frozenset) else classes).ravel()
    )[0]
    if len(named) < 2:
        raise ValueError(f"The number of classes has to be greater than one, but `classes` is {classes!r}.")
    return Classes(named)
