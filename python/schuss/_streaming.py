"""Training on rows that don't come all at once: `partial_fit` and `fit_stream`."""

import json
import tempfile
from collections.abc import Iterable
from contextlib import closing
from functools import partial
from numbers import Integral
from os import PathLike
from typing import Any, Self

import numpy as np
from sklearn.callback import with_callbacks

from schuss._base import BaseSGD
from schuss._core import Learner, Spool
from schuss._docs import shared
from schuss._fitted import Fitted, learned
from schuss._inputs import as_rows, as_weights, feature_names, is_sparse
from schuss._progress import observe
from schuss._targets import Classes, Novelty, Targets, as_target, find_classes, of_kind
from schuss._types import Array, Floats, Input
from schuss.svmlight import SvmlightFile


class BaseStreamingSGD(BaseSGD):
    """A linear model that can also be trained a batch at a time."""

    @learned
    def progressive_loss_(self, fitted: Fitted) -> float:
        """The mean loss of the rows of `partial_fit`, each just before it was learned from."""
        return float(next(iter(fitted.core.numbers("progressive_loss")), np.nan))

    @shared
    @with_callbacks  # type: ignore[untyped-decorator]
    def fit_stream(
        self,
        source: SvmlightFile | Iterable[tuple[Any, ...]],
        *,
        cache_dir: str | PathLike[str] | None = None,
    ) -> Self:
        """Train a new model on more rows than fit in memory.

        The source is read once, into a temporary file. The fit is then that of `fit`, with each
        pass read from that file, so the order of the rows doesn't matter.

        Parameters
        ----------
        source : SvmlightFile, or iterable of (X, y) or (X, y, sample_weight)
            The rows. A generator will do.
        cache_dir : str or path-like, default=None
            Where the temporary file goes. None is the system's directory for those.

        {self}
        """
        previous = self._warm_model()
        # The targets aren't known yet, and the spool has no use for them.
        with closing(Spool(self._params(Novelty()), cache_dir or tempfile.gettempdir())) as spool:
            first, labels = None, None
            if isinstance(source, SvmlightFile):
                spool.read(source._open())
            else:
                first, labels = self._spool_batches(spool, source, previous)
            kind, found, (rows, columns) = spool.summary()
            classes, codes = (
                find_classes(np.array(found) if labels is None else labels)
                if kind[0] == "classes"
                else (None, None)
            )
            targets = of_kind(kind, classes)
            names, single = (first.feature_names, first.single) if first else (None, False)
            wrap = partial(Fitted, targets=targets, feature_names=names, single=single)
            params, start = self._params(targets), self._start(targets, columns, (None, None), previous)
            with observe(self, wrap, rows) as observer:
                self._adopt(
                    wrap(spool.fit(params, None if codes is None else codes.tolist(), start, observer))
                )
        return self

    def _spool_batches(
        self, spool: Spool, source: Iterable[tuple[Any, ...]], previous: Fitted | None
    ) -> tuple[Fitted | None, Array | None]:
        """Return a stand-in for the first batch, and the labels in the order in which they were numbered."""
        first, known = None, None
        numbers: dict[Any, int] = {}
        encoded: Any
        for batch in source:
            if not isinstance(batch, tuple | list) or len(batch) not in (2, 3):
                raise ValueError(
                    f"The source gave a {type(batch).__name__}, but each batch must be (X, y) or "
                    "(X, y, sample_weight). For a file, pass SvmlightFile(path)."
                )
            X, y, weights = (*batch, None)[:3]
            like = first or previous
            rows = as_rows(X, allow_empty=True) if like is None else self._rows_for(like, X, allow_empty=True)
            if rows.shape[0] == 0:
                continue
            if first is None:
                targets = self._discover(y)[0]
                growing = Classes(targets.classes, growing=True) if isinstance(targets, Classes) else targets
                core = Learner(self._params(growing), targets.kind, rows.shape[1], is_sparse(rows))
                first = Fitted(core, targets, feature_names(X), rows.dtype == np.float32)
            if isinstance(first.targets, Classes):
                classes, codes = find_classes(_one_column(y))
                known = (known or first.targets).including(classes)
                numbering = np.array(
                    [
                        numbers.setdefault(label, len(numbers))
                        for label in classes.astype(known.classes.dtype).tolist()
                    ],
                    np.uint32,
                )
                kind, encoded = ("classes", len(numbers)), numbering[codes]
            else:
                kind, encoded = first.targets.kind, first.targets.encode(y)
            spool.push(kind, (rows, encoded, as_weights(weights, rows.shape[0])))
        return first, None if known is None else np.array(list(numbers), known.classes.dtype)

    def _partial_fit(self, X: Input, y: Input, sample_weight: Input, targets: Targets | None = None) -> Self:
        """Train on one batch. `targets` is for the first, where y alone doesn't tell."""
        fitted = self._fitted
        if fitted is None or self._edits:
            if not self.__sklearn_is_fitted__():
                return self._first_batch(X, y, sample_weight, targets)
            fitted = self._model()
        encoded: Any
        if isinstance(fitted.targets, Classes) and fitted.targets.growing:
            encoded = fitted.targets.encode_known(y)
            if encoded is None:
                return self._add_classes(
                    fitted, fitted.targets, y, *self._batch_for(fitted, X, sample_weight)
                )
        else:
            encoded = fitted.targets.encode(y)
        has_new_params = fitted.settings != self._settings()
        # The core declines an X that it can't read as it is, which is quicker than asking first.
        is_plain = sample_weight is None and fitted.feature_names is None and not has_new_params
        if is_plain and fitted.core.partial_fit((X, encoded, None)):
            return self
        rows, weights = self._batch_for(fitted, X, sample_weight)
        if has_new_params:
            self._train_with_new_params(fitted, (rows, encoded, weights))
        else:
            fitted.core.partial_fit((rows, encoded, weights))
        return self

    def _batch_for(self, fitted: Fitted, X: Input, sample_weight: Input) -> tuple[Any, Floats | None]:
        rows = self._rows_for(fitted, X, allow_empty=True)
        return rows, as_weights(sample_weight, rows.shape[0])

    def _first_batch(self, X: Input, y: Input, sample_weight: Input, targets: Targets | None) -> Self:
        rows = as_rows(X, allow_empty=True)
        if rows.shape[0] == 0:
            return self
        targets = targets or self._discover(y)[0]
        core = Learner(self._params(targets), targets.kind, rows.shape[1], is_sparse(rows))
        core.partial_fit((rows, targets.encode(y), as_weights(sample_weight, rows.shape[0])))
        if core.steps:
            self._adopt(
                Fitted(core, targets, feature_names(X), rows.dtype == np.float32, settings=self._settings())
            )
        return self

    def _add_classes(self, old: Fitted, known: Classes, y: Input, rows: Any, weights: Floats | None) -> Self:
        targets = known.including(y)
        core = old.core.with_classes(targets.encode(known.classes).tolist(), len(targets.classes))
        fitted = Fitted(core, targets, old.feature_names, old.single, old.sparse)
        self._train_with_new_params(fitted, (rows, targets.encode(y), weights))
        if core.steps > old.core.steps:
            self._adopt(fitted)
        return self

    def _train_with_new_params(self, fitted: Fitted, data: tuple[Any, Any, Floats | None]) -> None:
        """Train under the current parameters. Only a new integer seed restarts the order of the rows."""
        old = json.loads(fitted.core.params)
        seed = self.random_state if isinstance(self.random_state, Integral) else old["random_state"]
        params = self._params(fitted.targets, random_state=seed, default_alpha=old["default_alpha"])
        fitted.core.partial_fit_with(params, data)
        fitted.settings = self._settings()


def _one_column(y: Input) -> Any:
    y = as_target(y)
    if y.ndim != 1:
        raise ValueError(f"y has shape {y.shape}, but the first batch had one class for each row.")
    return y
