"""schuss beside scikit-learn on real data, both at default settings and with no scaler."""

import time
import warnings

import schuss
from sklearn import datasets, linear_model
from sklearn.model_selection import train_test_split

warnings.simplefilter("ignore")
problems = {
    "digits (accuracy)": ("SGDClassifier", datasets.load_digits(return_X_y=True)),
    "breast cancer (accuracy)": ("SGDClassifier", datasets.load_breast_cancer(return_X_y=True)),
    "wine (accuracy)": ("SGDClassifier", datasets.load_wine(return_X_y=True)),
    "diabetes (R²)": ("SGDRegressor", datasets.load_diabetes(return_X_y=True, scaled=False)),
}
print(f"{'':26}{'scikit-learn':>22}{'schuss':>22}")
for title, (name, data) in problems.items():
    X, X_test, y, y_test = train_test_split(*data, random_state=0)
    print(f"{title:26}", end="")
    for library in (linear_model, schuss):
        model, times = getattr(library, name)(random_state=0), []
        for _ in range(5):
            start = time.perf_counter()
            model.fit(X, y)
            times.append(time.perf_counter() - start)
        print(f"{model.score(X_test, y_test):>11.3g}{min(times) * 1000:>8.2f} ms", end="")
    print()
