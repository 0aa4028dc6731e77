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
penalty_scale : {"auto", "standardize"} or array-like of shape (n_features,), default="auto"
    The penalty acts on each weight times this unit; 0 leaves a column unpenalized. "auto" is 1,
    except that the default `alpha` scales small columns up. For the default schedule only.
epsilon : float, default=None
    Where "huber" turns linear, and the error that the two "epsilon_insensitive" losses
    ignore, in the units of y. None is a tenth of the spread of y under the default `alpha`
    and schedule, and otherwise 0.1.
solver : {"sgd", "sag", "saga"}, default="sgd"
    "sag" and "saga" find the exact optimum of a smooth loss, in `fit` only. "sag" takes
    neither "l1" nor `positive`.
n_jobs : int, default=None
    The most threads to use: None is one, and -1 is all. The result doesn't depend on it.""",
    "alpha": """\
alpha : float, default=None
    The factor on the penalty. A number gives exactly scikit-learn's objective. None is 0.0001:
    under the default schedule, on rescaled data, so that no unit of X, y or the weights matters.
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
    How many epochs in a row without progress end `fit`, under a named schedule or
    `early_stopping`.""",
    "training": """\
fit_intercept : bool, default=True
    Whether the intercept is learned.
max_iter : int, default=1000
    The most passes over the rows that `fit` makes.
tol : float or None, default=0.001
    Under the default schedule, how near the objective must be to its optimum, as a share of
    it; five times that for a loss with a kink. Under a named one, the gain below which an epoch
    is no progress. None makes all `max_iter` passes.
shuffle : bool, default=True
    Whether each epoch, and each batch, is visited in a new random order.
random_state : int or RandomState, default=None
    The seed of that order.
learning_rate : str, default="auto"
    "scale_free" takes stochastic steps that need neither scaling nor tuning. "auto" is the same,
    except that it turns to Newton's method where that is better; if `eta0`, `power_t` or
    `average` is set, it is scikit-learn's default instead. The others are "constant", "optimal",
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
    "half_life": """\
half_life : float, default=None
    In `partial_fit`, the rows after which a row counts half as much. None forgets only when the
    data drifts, and then as fast as it must. For the default schedule only.""",
    "progressive": """\
progressive_loss_ : float
    The mean loss of the rows given to `partial_fit`, each just before it was learned from, summed
    over the linear models. NaN before any, and under a named schedule.""",
    "grid": """\
alphas : array-like of float, default=None
    The values of `alpha` to try. None is 0.1, 0.01 and so on to 1e-06, on rescaled data as for
    the default `alpha`.
cv : int, splitter or iterable of splits, default=None
    As in `GridSearchCV`: None is five folds.
scoring : str or callable, default=None
    As in `GridSearchCV`: None is the estimator's own `score`.""",
    "chosen": """\
alpha_ : float
    The value with the best mean score, with which the model was refitted on all rows. With the default
    `alphas` it is in rescaled units, and so not a value to give as `alpha`.
best_score_ : float
    That mean score.
cv_results_ : dict of arrays
    The scores of each value, with the keys of `GridSearchCV`.""",
    "attributes": """\
coef_ : ndarray
    The weights, with a row for each linear model. Read-only: assign a new array to change them.
n_iter_ : int
    The number of passes over the rows in the last call that trained.
t_ : float
    The number of rows trained on, once for each pass, plus one.
learning_rate_ : str
    What ran: a schedule, "newton", or "scale_free+newton".
gap_ : ndarray
    For each linear model, how far its objective may be above the optimum, as the share that
    `tol` limits. NaN unless the weights are those of a `fit` under the default schedule.
penalty_scale_ : ndarray of shape (n_features,)
    The unit in which each column's weight was penalized.
target_scale_, epsilon_ : float, or ndarray for several outputs
    What y was divided by for the penalty, and the loss's `epsilon` in the units of y (None if
    it has none).
history_ : dict of arrays
    The "objective", "validation_score", "step_size" and "seconds" of each "epoch" of `fit`,
    which is any pass over the rows.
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
