"""Training and prediction on Dask collections. Needs the extra `dask`."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, TypeVar

import dask
import dask.array as da
import numpy as np
from distributed import get_client, wait
from sklearn.base import clone

from schuss._core import Consensus, Learner
from schuss._fitted import Fitted
from schuss._inputs import as_rows, as_weights, feature_names, is_sparse
from schuss._streaming import BaseStreamingSGD
from schuss._targets import Classes, Targets
from schuss._types import Array, Floats, Input

Estimator = TypeVar("Estimator", bound=BaseStreamingSGD)

# The answers that one task of the tree adds up.
_FAN_IN = 4


def fit(estimator: Estimator, X: Input, y: Input = None, sample_weight: Input = None) -> Estimator:
    """Train on the current `distributed` cluster. Rows stay on their workers; only sums travel.

    It minimizes the objective of `fit` to the same tolerance, however the rows are ordered or split, and
    whichever workers die meanwhile.

    Parameters
    ----------
    estimator : SGDClassifier, SGDRegressor or SGDOneClassSVM
        With the default schedule and solver, and neither `early_stopping` nor `warm_start`.
    X : Dask array with dense or sparse blocks, or Dask data frame
        The rows.
    y, sample_weight : Dask array or series, or array-like, default=None
        The target and the weight of each row.

    Returns
    -------
    estimator
        The same estimator, fitted.
    """
    if not isinstance(estimator, BaseStreamingSGD) or estimator.warm_start:
        raise ValueError(
            "schuss.dask.fit takes SGDClassifier, SGDRegressor or SGDOneClassSVM, without warm_start."
        )
    client, blank = get_client(), clone(estimator)
    parts = _row_blocks(X)
    loads = [
        dask.delayed(_load)(blank, *block)
        for block in zip(parts, _matching_blocks(y, X), _matching_blocks(sample_weight, X), strict=True)
    ]
    blocks = client.compute(loads)
    digests = [
        digest
        for digest in client.gather([client.submit(itemgetter(0), block) for block in blocks])
        if digest
    ]
    if not digests:
        raise ValueError("X has no rows.")
    first, targets = digests[0], _common_targets(digests)
    consensus = Consensus(blank._params(targets), targets.kind, first.columns, first.sparse)
    shards = [client.submit(_encode, block, targets) for block in blocks]
    wait(shards)
    homes = client.who_has(shards)

    rounds = [None] * len(shards)
    while (message := consensus.message()) is not None:
        # A task rather than scattered data, so that the rounds of a worker that dies can be replayed.
        sent = client.submit(bytes, message, pure=False)
        rounds = [
            client.submit(
                _answer,
                sent,
                targets.kind,
                shard,
                last,
                workers=homes[shard.key] or None,
                allow_other_workers=True,
                pure=False,
            )
            for shard, last in zip(shards, rounds, strict=True)
        ]
        answers = [client.submit(itemgetter(0), done, pure=False) for done in rounds]
        consensus.absorb(_aligned_in_memory(_tree_sum(client.submit, answers).result()))
    estimator._adopt(Fitted(consensus.finish(), targets, first.names, first.single))
    return estimator


def predict(estimator: Any, X: Input, method: str = "predict") -> Any:
    """Predict lazily, block by block.

    Parameters
    ----------
    estimator : estimator
        A fitted model. Later training doesn't change the result.
    X : Dask array or data frame
        The rows.
    method : str, default="predict"
        The estimator's method to apply, such as "predict_proba".

    Returns
    -------
    Dask array
        With a block for each block of rows.
    """
    core: Learner = estimator._model().core
    plain = copy.copy(estimator)
    plain.feature_names_in_ = None
    like = getattr(plain, method)(
        np.zeros((1, core.columns), np.float32 if getattr(X, "dtype", None) == np.float32 else float)
    )
    model = dask.delayed(copy.copy(estimator), traverse=False)
    lengths = X.chunks[0] if isinstance(X, da.Array) else [np.nan] * X.npartitions
    blocks = [
        da.from_delayed(
            dask.delayed(_predict)(model, method, part, like), (length, *like.shape[1:]), meta=like[:0]
        )
        for part, length in zip(_row_blocks(X), lengths, strict=True)
    ]
    return da.concatenate(blocks, allow_unknown_chunksizes=True)


def _predict(estimator: Any, method: str, X: Input, like: Array) -> Any:
    return getattr(estimator, method)(X).astype(like.dtype, copy=False) if X.shape[0] else like[:0]


def _row_blocks(collection: Any) -> list[Any]:
    if not dask.is_dask_collection(collection):
        raise ValueError(f"X must be a Dask array or data frame, not a {type(collection).__name__}.")
    if isinstance(collection, da.Array) and collection.ndim == 2 and collection.numblocks[1] > 1:
        collection = collection.rechunk({1: -1})
    return list(
        np.ravel(collection.to_delayed()) if isinstance(collection, da.Array) else collection.to_delayed()
    )


def _matching_blocks(values: Input, X: Any) -> list[Any]:
    """Return the blocks of `values` that go with the blocks of X."""
    count = X.numblocks[0] if isinstance(X, da.Array) else X.npartitions
    if values is None:
        return [None] * count
    if dask.is_dask_collection(values) and not isinstance(values, da.Array):
        if not isinstance(X, da.Array) and values.npartitions == count:
            return _row_blocks(values)
        values = values.to_dask_array(lengths=True)
    values = (
        values
        if isinstance(values, da.Array)
        else da.from_array(values if is_sparse(values) else np.asarray(values), chunks=-1)
    )
    values = copy.copy(values).compute_chunk_sizes() if np.isnan(values.shape[0]) else values
    rows = X if isinstance(X, da.Array) else X.index.to_dask_array(lengths=True)
    rows = copy.copy(rows).compute_chunk_sizes() if np.isnan(rows.shape[0]) else rows
    if values.shape[0] != rows.shape[0]:
        raise ValueError(f"X has {rows.shape[0]} rows, but y or sample_weight has {values.shape[0]}.")
    return _row_blocks(values.rechunk({0: rows.chunks[0]}))


@dataclass
class _Digest:
    """What the client learns of a block."""

    targets: Targets
    columns: int
    names: Array | None
    sparse: bool
    single: bool


def _load(
    estimator: BaseStreamingSGD, X: Input, y: Input, sample_weight: Input
) -> tuple[_Digest | None, Any, Any, Floats | None]:
    rows = as_rows(X, allow_empty=True)
    weights = as_weights(sample_weight, rows.shape[0])
    if rows.shape[0] == 0:
        return None, rows, y, weights
    targets, encoded = estimator._discover(y)
    if isinstance(targets, Classes) and len(encoded) != rows.shape[0]:
        raise ValueError(f"A block of X has {rows.shape[0]} rows, but its block of y has {len(encoded)}.")
    digest = _Digest(targets, rows.shape[1], feature_names(X), is_sparse(rows), rows.dtype == np.float32)
    return digest, rows, y, weights


def _common_targets(digests: Sequence[_Digest]) -> Targets:
    targets = digests[0].targets
    for digest in digests:
        if isinstance(targets, Classes) and isinstance(digest.targets, Classes):
            targets = targets.including(digest.targets.classes)
    return targets


def _encode(block: tuple[Any, Any, Any, Floats | None], targets: Targets) -> Any:
    _, rows, y, weights = block
    return rows, targets.encode(y), weights


def _answer(
    message: bytes, kind: tuple[str, int], shard: Any, last: tuple[Floats, Floats] | None
) -> tuple[Floats, Floats]:
    rows, y, weights, memory = map(_aligned_in_memory, (*shard, np.empty(0) if last is None else last[1]))
    return Consensus.answer(message, kind, (rows, y, weights), memory)


def _aligned_in_memory(array: Any) -> Any:
    """An array that has come over the network may start at any byte."""
    if array is None or is_sparse(array):
        return array if array is None else as_rows(array, allow_empty=True)
    return np.require(array, requirements=["C", "A"])


def _tree_sum(submit: Callable[..., Any], terms: list[Any]) -> Any:
    """Add futures in a fixed order, so that the sum is the same wherever they are."""
    while len(terms) > 1:
        terms = [
            submit(sum, terms[start : start + _FAN_IN], pure=False) for start in range(0, len(terms), _FAN_IN)
        ]
    return terms[0]
