"""Files and clusters."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import schuss
from sklearn import datasets, metrics

from suites.measure import Row, Shape, real_set, seconds


def write(X, y, path):
    """Write the rows as svmlight, and beside it in Vowpal Wabbit's format."""
    X = X.copy()
    X.data = X.data.round(4)
    datasets.dump_svmlight_file(X, 2 * y - 1, str(path))
    lines = path.read_text().splitlines()
    path.with_suffix(".vw").write_text("".join(line.replace(" ", " | ", 1) + "\n" for line in lines))


def wabbit(arguments):
    import vowpalwabbit

    vowpalwabbit.Workspace(f"--quiet --holdout_off --loss_function logistic {arguments}").finish()


def wabbit_auc(folder, y):
    wabbit(f"-t -i {folder}/model -d {folder}/test.vw -p {folder}/scores")
    return metrics.roc_auc_score(y, np.loadtxt(folder / "scores"))


def files():
    """Files beside scikit-learn's reader and Vowpal Wabbit. The note has our test AUC, then the peer's."""
    with tempfile.TemporaryDirectory() as name:
        folder, shape = Path(name), Shape(320_000, 47_236, 2, 40)
        X, y = shape.data()
        write(X[20_000:], y[20_000:], folder / "train")
        write(X[:20_000], y[:20_000], folder / "test")
        readers = datasets.load_svmlight_file, schuss.load_svmlight
        yield Row(
            f"load {(folder / 'train').stat().st_size >> 20} MB",
            *(seconds(read, folder / "train") for read in readers),
        )

        # The peer has no penalty by default.
        model = schuss.SGDClassifier("log_loss", alpha=1e-7, max_iter=5, tol=None, random_state=0)
        peer = seconds(wabbit, f"-d {folder}/train.vw -c -k --passes 5 -f {folder}/model")
        ours = seconds(model.fit_stream, schuss.SvmlightFile(folder / "train", n_features=shape.columns))
        auc = metrics.roc_auc_score(y[:20_000], model.decision_function(X[:20_000]))
        yield Row(
            "five epochs from that text",
            peer,
            ours,
            f"{auc:.4f} against {wabbit_auc(folder, y[:20_000]):.4f}",
        )

        real = real_set("amazon_access")
        X, y, X_test, y_test = real or (X[20_000:], y[20_000:], X[:20_000], y[:20_000])
        write(X, y, folder / "train")
        write(X_test, y_test, folder / "test")
        for rule, flag in [("adagrad", ""), ("ftrl", "--ftrl")]:
            train = f"-d {folder}/train.vw -c {flag}"
            wabbit(f"{train} -k -f {folder}/model")
            # The time of a pass from its cache, without starting up.
            peer = (seconds(wabbit, f"{train} --passes 11") - seconds(wabbit, train)) / 10
            model = schuss.SGDClassifier(
                "log_loss", learning_rate=rule, alpha=1e-6, max_iter=1, tol=None, shuffle=False
            )
            ours, auc = (
                seconds(model.fit, X, y),
                metrics.roc_auc_score(y_test, model.decision_function(X_test)),
            )
            yield Row(
                f"{rule}: one pass over {'amazon_access' if real else 'those rows'}",
                peer,
                ours,
                f"{auc:.4f} against {wabbit_auc(folder, y_test):.4f}",
            )
        yield capped(folder)


def capped(folder):
    """Train on a gigabyte of text, sorted by label, in a process of its own, and note its peak memory."""
    X, y = Shape(100_000, 47_236, 2, 40).data()
    with open(folder / "large", "wb") as large:
        for label in (0, 1):
            write(X[y == label], y[y == label], folder / "part")
            large.writelines([(folder / "part").read_bytes()] * 20)
    script = f"""
import schuss
schuss.SGDClassifier().fit_stream(schuss.SvmlightFile("{folder}/large")).save("{folder}/model")
print(next(line.split()[1] for line in open("/proc/self/status") if "VmHWM" in line))
"""
    output = []
    ours = seconds(lambda: output.append(subprocess.check_output([sys.executable, "-c", script])))
    in_memory = schuss.SGDClassifier()
    peer = seconds(lambda: in_memory.fit(*schuss.load_svmlight(folder / "large")))
    scores = [
        model.score(X[:, : model.n_features_in_], 2 * y - 1)
        for model in (schuss.load(folder / "model"), in_memory)
    ]
    note = f"peak {int(output[0]) >> 10} MB; accuracy {scores[0]:.4f} against {scores[1]:.4f}"
    return Row(
        f"{(folder / 'large').stat().st_size >> 20} MB sorted by label, beside our own load and fit",
        peer,
        ours,
        note,
    )


def cluster():
    """Two worker processes beside one."""
    import dask.array as da
    import schuss.dask
    from distributed import Client, wait

    times, rng = [], da.random.default_rng(0)
    X = rng.standard_normal((800_000, 100), chunks=(100_000, -1))
    y = (X[:, :5] + 0.3 * X[:, 5:10]).argmax(axis=1)
    for workers in (1, 2):
        with Client(
            n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as client:
            wait(data := client.persist([X, y]))
            model = schuss.SGDClassifier("log_loss", random_state=0, max_iter=8, tol=None)
            times.append(min(seconds(schuss.dask.fit, model, *data) for _ in range(2)))
    yield Row("dense 800,000 × 100, 5 classes, 8 rounds", *times)
