"""`fit` at default settings, until each side stops by itself."""

import numpy as np
import schuss
import scipy.sparse as sp
from sklearn import datasets, linear_model, metrics, svm
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.kernel_approximation import Nystroem
from sklearn.model_selection import train_test_split
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import StandardScaler

from suites.measure import Row, Shape, duration, real_set, seconds


def generated():
    """Default `fit` beside scikit-learn's, both on standardized columns. The note has the test scores."""
    problems = {
        name: getattr(datasets, f"load_{name}")(return_X_y=True)
        for name in ("digits", "breast_cancer", "diabetes")
    }
    for shape in [
        Shape(500_000, 20, 2),
        Shape(20_000, 100, 2),
        Shape(100_000, 54, 7),
        Shape(10_000, 300, 10),
        Shape(500_000, 20, 0),
        Shape(50_000, 200, 0),
        Shape(200_000, 47_236, 2, 63),
        Shape(30_000, 47_236, 20, 63),
    ]:
        problems[str(shape)] = shape.data()
    for name, (X, y) in problems.items():
        X, X_test, y, y_test = train_test_split(
            X if sp.issparse(X) else StandardScaler().fit_transform(X), y, random_state=0
        )
        models = Shape(0, 0, 0 if y.dtype.kind == "f" else 2).pair()
        times = [seconds(model.fit, X, y) for model in models]
        yield Row(
            name, *times, " against ".join(f"{model.score(X_test, y_test):.3f}" for model in models[::-1])
        )


def peers(task, rows, loss="hinge"):
    """Return the peers on the default objective, as near as each can state it."""
    import snapml

    strength = rows * 1e-4
    snap = {"regularizer": strength, "fit_intercept": True, "n_jobs": 1}
    if task == "regression":
        return {
            "SGD": linear_model.SGDRegressor(random_state=0),
            "LIBLINEAR": svm.LinearSVR(C=0.5 / strength, loss="squared_epsilon_insensitive"),
            "Snap ML": snapml.LinearRegression(**snap),
        }
    if task == "anomalies":
        return {"SGD": linear_model.SGDOneClassSVM(0.05, random_state=0)}
    found = {"SGD": linear_model.SGDClassifier(loss, random_state=0)}
    if loss == "hinge":
        found |= {"LIBLINEAR": svm.LinearSVC(C=1 / strength), "Snap ML": snapml.SupportVectorMachine(**snap)}
    else:
        for name, dual in {"LIBLINEAR": False, "LIBLINEAR dual": True}.items():
            liblinear = linear_model.LogisticRegression(C=1 / strength, solver="liblinear", dual=dual)
            found[name] = OneVsRestClassifier(liblinear) if task == "classes" else liblinear
        found["Snap ML"] = snapml.LogisticRegression(**snap)
    if task == "labels":
        return {name: OneVsRestClassifier(model) for name, model in found.items() if name != "Snap ML"}
    return found


def quality(task, model, X, y):
    if task == "ranking" and not hasattr(model, "decision_function"):
        return metrics.roc_auc_score(y, model.predict_proba(X)[:, 1])
    if task in ("ranking", "anomalies"):
        return metrics.roc_auc_score(y, model.decision_function(X) * (1 if task == "ranking" else -1))
    score = {"regression": metrics.r2_score, "labels": lambda *pair: metrics.f1_score(*pair, average="micro")}
    return score.get(task, metrics.accuracy_score)(y, model.predict(X))


def contest(name, task, data, loss="hinge"):
    X, y, X_test, y_test = data
    ours = {"regression": schuss.SGDRegressor(), "anomalies": schuss.SGDOneClassSVM(0.05)}.get(
        task, schuss.SGDClassifier(loss)
    )
    models = {"schuss": ours.set_params(random_state=0), **peers(task, X.shape[0], loss)}
    if task == "regression":
        models["Ridge"] = linear_model.Ridge(X.shape[0] * 1e-4)
    times = {key: seconds(model.fit, X, y, budget=1) for key, model in models.items()}
    note = "; ".join(
        f"{key} {quality(task, model, X_test, y_test):.3g} in {duration(times[key])}"
        for key, model in models.items()
    )
    fastest = min(time for key, time in times.items() if key not in ("schuss", "Ridge"))
    return Row(name, fastest, times["schuss"], note)


def real():
    """Default `fit` on the dense sets of --data, beside scikit-learn's SGD, LIBLINEAR and Snap ML."""
    tasks = {
        "fashion": "classes",
        "california": "regression",
        "doctor_visits": "regression",
        "yeast": "labels",
        "anom_http": "anomalies",
        "anom_mammography": "anomalies",
    }
    for name, task in tasks.items():
        if (data := real_set(name)) is None:
            return
        X, y, X_test, y_test = data
        if name == "fashion":
            # On all 60,000 raw rows the peers take minutes.
            X, y, X_test = X[:10_000] / 255, y[:10_000], X_test / 255
        if task == "anomalies":
            scaler = StandardScaler().fit(X)
            kernel = Nystroem(gamma=1 / X.shape[1], random_state=0).fit(scaler.transform(X))
            X, X_test = (
                np.ascontiguousarray(kernel.transform(scaler.transform(rows))) for rows in (X, X_test)
            )
        yield contest(name, task, (X, y, X_test, y_test))


def word_pairs(path):
    """Yield the counts and the tf-idf of the words and word pairs in 20,000 texts, with 5,000 to test on."""
    import pandas as pd

    table = pd.read_csv(path).sample(25_000, random_state=0)
    y, y_test = np.split(table["label"].to_numpy(), [20_000])
    for name, kind in {"counts": CountVectorizer, "tf-idf": TfidfVectorizer}.items():
        words = kind(ngram_range=(1, 2), min_df=2, dtype=np.float64)
        X = words.fit_transform(table["text"][:20_000]).sorted_indices()
        yield name, (X, y, words.transform(table["text"][20_000:]), y_test)


def sparse(texts=None):
    """Default `fit` on the sparse sets of --data and on --texts, beside the same peers."""
    tasks = {"news20": "classes", "reuters90": "labels", "amazon_access": "ranking"}
    cases = [(name, task, data) for name, task in tasks.items() if (data := real_set(name))]
    cases += [(f"word pairs, {name}", "ranking", data) for name, data in (word_pairs(texts) if texts else [])]
    for name, task, data in cases:
        for loss in ("hinge", "log_loss"):
            yield contest(f"{name}, {loss}", task, data, loss)
