"""Pictures of a fit. Needs the extra `plot`."""

from typing import Any

import numpy as np

_CURVES = {"objective": "objective", "validation_score": "validation score", "step_size": "step size"}


def plot_history(estimator: Any) -> Any:
    """Draw the objective, the validation score if there is one, and the step size, by epoch.

    Parameters
    ----------
    estimator : estimator
        One that `fit` or `fit_stream` has trained.

    Returns
    -------
    matplotlib.figure.Figure
        With one panel for each curve.
    """
    try:
        import matplotlib.pyplot as plt
        from matplotlib.ticker import MaxNLocator
    except ImportError as missing:
        raise ImportError("plot_history needs matplotlib: install schuss with its extra `plot`.") from missing

    history = getattr(estimator, "history_", None)
    if history is None or not len(history["epoch"]):
        raise ValueError("The estimator has no history to draw: call fit or fit_stream first.")
    curves = [name for name in _CURVES if not np.isnan(history[name]).all()]
    figure, panels = plt.subplots(1, len(curves), figsize=(3.4 * len(curves), 3), layout="constrained")
    for panel, name in zip(panels, curves, strict=True):
        panel.plot(history["epoch"], history[name], marker=".")
        panel.set(xlabel="epoch", title=_CURVES[name], yscale="log" if name == "step_size" else "linear")
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure
