"""Two Dask workers reach one model, although each block holds only one class."""

import dask.array as da
import matplotlib.pyplot as plt
import numpy as np
import schuss.dask
from distributed import Client
from sklearn.datasets import make_classification

if __name__ == "__main__":
    X, y = make_classification(40_000, n_clusters_per_class=1, random_state=0)
    X, y = X[np.argsort(y)], np.sort(y)
    blocks = da.from_array(X, chunks=(5000, -1))

    with Client(n_workers=2, threads_per_worker=1, processes=False, dashboard_address=None):
        model = schuss.dask.fit(schuss.SGDClassifier("log_loss", random_state=0), blocks, y)
        accuracy = (schuss.dask.predict(model, blocks).compute() == y).mean()

    alone = schuss.SGDClassifier("log_loss", random_state=0).fit(X, y).score(X, y)
    schuss.plot_history(model).suptitle(f"Accuracy {accuracy:.3f} on the cluster, {alone:.3f} on one machine")
    plt.show()
