"""What a second thread gains."""

import schuss
from sklearn.base import clone

from suites.measure import Row, Shape, seconds

TEXTBOOK = {"loss": "log_loss", "learning_rate": "optimal", "max_iter": 5, "tol": None}
CASES = [
    (Shape(2_000_000, 8, 0), {}),
    (Shape(500_000, 20, 2), {"loss": "log_loss"}),
    (Shape(500_000, 20, 2), {}),
    (Shape(100_000, 20, 3), {"loss": "log_loss", "multi_class": "multinomial"}),
    (Shape(200_000, 30, 3), {}),
    (Shape(30_000, 784, 3), {}),
    (Shape(30_000, 300, 16), {}),
    (Shape(30_000, 47_236, 32, 63), {}),
    (Shape(15_000, 130_000, 20, 129), {}),
    (Shape(1_000_000, 47_236, 2, 30), {}),
    (Shape(100_000, 54, 10), TEXTBOOK),
    (Shape(10_000, 300, 100), TEXTBOOK),
]


def two_threads():
    """`n_jobs=2` beside our own single thread. The note has what ran."""
    for shape, params in CASES:
        X, y = shape.data()
        model = (schuss.SGDClassifier if shape.classes else schuss.SGDRegressor)(random_state=0, **params)
        models = [clone(model).set_params(n_jobs=n_jobs) for n_jobs in (1, 2)]
        times = [seconds(model.fit, X, y, budget=1) for model in models]
        yield Row(f"{shape}, {model.loss}, fit", *times, models[0].learning_rate_)
        if not params:
            yield Row(f"{shape}, predict", *(seconds(model.predict, X) for model in models))
