"""The paragraphs that several docstrings share."""

from textwrap import indent
from typing import TypeVar

T = TypeVar("T")

_PARAGRAPHS = {
    "penalty": """\
penalty : {"l2", "l1", "elasticnet", None}, default="l2"
    What a weight costs. "l1" and "elasticnet" set weights to exactly zero.
l1_ratio : float, default=0.15
    The share of "l1" in "elasticnet".
positive : bool, default=False
    Whether the weights are kept at zero or above.
epsilon : float, default=0.1
    Where "huber" turns linear, and the error that the two "epsilon_insensitive" losses
    ignore, in the units of y.
solver : {"sgd", "sag", "saga"}, default="sgd"
    "sag" and "saga" find the exact optimum of a smooth loss, in `fit` only. "sag" takes
    neither "l1" nor `positive`.
n_jobs : int, default=None
    The most threads to use: None is one, and -1 is all. The result doesn't depend on it.""",
    "alpha": """\
alpha : float, default=0.0001
    The factor on the penalty.
early_stopping : bool, default=False
    Whether to stop by the score on held-out rows, and keep the best epoch.
validation_fraction : float, default=0.1
    The share of the rows that `early_stopping` holds out, unless `fit` is given `X_val`.""",
    "classes": """\
loss : str, default="hinge"
    "hinge", "log_loss", "modified_huber", "squared_hinge" or "perceptron"; or, on targets of
    -1 and +1, "squared_error", "huber", "epsilon_insensitive" or "squared_epsilon_insensitive".
multi_class : {"ovr", "multinomial"}, default="ovr"
    One model for each class against the rest, or softmax over all, which needs "log_loss".
class_weight : dict or "balanced", default=None
    A factor on each row's weight, by its class. "balanced" gives all classes the same total.""",
    "values": """\
loss : str, default="squared_error"
    "squared_error", "huber", "epsilon_insensitive", "squared_epsilon_insensitive", "quantile",
    or one with a log link: "poisson", "gamma" or "tweedie".
quantile : float, default=0.5
    The quantile of y that the "quantile" loss predicts.
power : float, default=1.5
    The variance power of "tweedie", from 1 (Poisson) to 3.""",
    "patience": """\
n_iter_no_change : int, default=5
    How many epochs in a row without progress end `fit`.""",
    "training": """\
fit_intercept : bool, default=True
    Whether the intercept is learned.
max_iter : int, default=1000
    The most epochs that `fit` runs.
tol : float or None, default=0.001
    The gain in objective below which an epoch is no progress. None runs all `max_iter` epochs.
shuffle : bool, default=True
    Whether each epoch, and each batch, is visited in a new random order.
random_state : int or RandomState, default=None
    The seed of that order.
learning_rate : str, default="auto"
    "auto" is "scale_free", which needs neither scaling nor tuning, unless `eta0`, `power_t` or
    `average` is set: it is then scikit-learn's default. The others are "constant", "optimal",
    "invscaling", "adaptive", "pa1", "pa2", "adagrad" and "ftrl".
eta0 : float, default=None
    The first step size. None is 0.01, or 0.5 for "adagrad" and "ftrl".
power_t : float, default=None
    The exponent of "invscaling". None is 0.25 for regression, and otherwise 0.5.
average : bool or int, default=False
    Whether a textbook schedule returns the mean of its iterates, or the step from which it does.""",
    "running": """\
verbose : int, default=0
    Whether `fit` shows a progress bar.
warm_start : bool, default=False
    Whether `fit` starts from the current weights.""",
    "grid": """\
alphas : array-like of float, default=(0.1, 0.01, 0.001, 0.0001, 1e-05, 1e-06)
    The values of `alpha` to try.
cv : int, splitter or iterable of splits, default=None
    As in `GridSearchCV`: None is five folds.
scoring : str or callable, default=None
    As in `GridSearchCV`: None is the estimator's own `score`.""",
    "chosen": """\
alpha_ : float
    The value with the best mean score, with which the model was refitted on all rows.
best_score_ : float
    That mean score.
cv_results_ : dict of arrays
    The scores of each value, with the keys of `GridSearchCV`.""",
    "attributes": """\
coef_ : ndarray
    The weights, with a row for each linear model. Read-only: assign a new array to change them.
n_iter_ : int
    The number of epochs of the last call that trained.
t_ : float
    The number of rows trained on, once for each epoch, plus one.
learning_rate_ : str
    The schedule that ran.
history_ : dict of arrays
    The "objective", "validation_score", "step_size" and "seconds" of each "epoch" of `fit`.
n_features_in_ : int
    The number of columns of X.
feature_names_in_ : ndarray of str
    Their names, if X had names that are all strings.""",
    "X": """\
X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
    The rows.""",
    "weight": """\
sample_weight : array-like of shape (n_samples,), default=None
    The weight of each row. A row of weight 0 is as good as absent.""",
    "start": """\
coef_init, intercept_init : array-like, default=None
    The weights to start from, in the shapes of `coef_` and `intercept_`.
X_val, y_val, sample_weight_val : default=None
    Rows to score after each epoch, for `history_` and `early_stopping`.""",
    "file": """\
path : str or path-like
    A plain file, or one compressed with gzip or bzip2.
n_features : int, default=None
    The width. None is one more than the largest column.
one_based : bool, default=False
    Whether to subtract one from each index. Otherwise a column's number is its index as written.""",
    "self": """\
Returns
-------
self
    The estimator. If the call fails, it keeps the model that it had.""",
}


def shared(documented: T) -> T:
    """Replace each line of a docstring that reads `{name}` by that paragraph."""

    def expand(line: str) -> str:
        name = line.strip()
        margin = line[: len(line) - len(line.lstrip())]
        return indent(_PARAGRAPHS[name[1:-1]], margin) if name[:1] + name[-1:] == "{}" else line

    documented.__doc__ = "\n".join(map(expand, (documented.__doc__ or "").split("\n")))
    return documented
