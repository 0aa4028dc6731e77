"""How rounds, traffic and quality change with the number of shards, simulated in one process."""

import numpy as np
import schuss
from schuss._core import Consensus
from schuss._fitted import Fitted
from suites.measure import Shape


def simulate(X, y, parts):
    """Do as `schuss.dask.fit` does. Return the model, and the most bytes a shard exchanges in a round."""
    model = schuss.SGDClassifier("log_loss", random_state=0)
    targets, codes = model._discover(y)
    shards, memories = [(X[rows], codes[rows], None) for rows in parts], [np.empty(0)] * len(parts)
    consensus = Consensus(model._params(targets), targets.kind, X.shape[1], False)
    traffic = 0
    while (message := consensus.message()) is not None:
        replies = (
            Consensus.answer(message, targets.kind, shard, memory)
            for shard, memory in zip(shards, memories, strict=True)
        )
        answers, memories = zip(*replies, strict=True)
        consensus.absorb(sum(answers))
        traffic = max(traffic, len(message) + answers[0].nbytes)
    model._adopt(Fitted(consensus.finish(), targets))
    return model, traffic


def main():
    X, y = Shape(250_000, 100, 5).data()
    # Correlated columns, of very different scales.
    X = (X + X[:, :1]) * np.geomspace(0.1, 1000, 100)
    X, y, X_test, y_test = X[50_000:], y[50_000:], X[:50_000], y[:50_000]
    alone = schuss.SGDClassifier("log_loss", random_state=0).fit(X, y)
    print(f"One machine: {alone.score(X_test, y_test):.4f} in {alone.n_iter_} passes\n")
    print("| shards | mixed: rounds | accuracy | sorted: rounds | accuracy | most kB a shard and round |")
    print("|--:|--:|--:|--:|--:|--:|")
    for count in (2, 4, 16, 64, 256):
        results = [
            simulate(X, y, np.array_split(order, count))
            for order in (np.arange(len(y)), np.argsort(y, kind="stable"))
        ]
        cells = [f"{model.n_iter_} | {model.score(X_test, y_test):.4f}" for model, _ in results]
        print(f"| {count} | {' | '.join(cells)} | {results[0][1] / 1000:.0f} |")


if __name__ == "__main__":
    main()
