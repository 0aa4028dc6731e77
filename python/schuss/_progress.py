"""Shows a fit as it runs: the progress bar, and scikit-learn's callbacks."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from schuss._core import Learner
from schuss._fitted import Fitted


class Observer:
    """What the core calls during a fit."""

    def __init__(self, estimator: Any, wrap: Callable[[Learner], Fitted], arguments: dict[str, Any]) -> None:
        self.estimator, self.wrap, self.arguments = estimator, wrap, arguments
        self.bar: Any = None
        self.context: Any = None
        self.task: Any = None
        self.epochs = 0

    @property
    def wants_models(self) -> bool:
        return self.context is not None

    def rows_done(self, rows: int) -> None:
        if self.context is not None and self.task is None:
            self.task = self.context.subcontext(task_name="epoch")
            self.task.call_on_fit_task_begin(estimator=self.estimator, **self.arguments)
        if self.bar is not None:
            self.bar.update(rows)

    def epoch_done(self, objective: float, validation_score: float | None, core: Learner | None) -> bool:
        """Return whether a callback asks to stop."""
        self.epochs += 1
        if self.bar is not None:
            score = "" if validation_score is None else f", validation score {validation_score:.4f}"
            self.bar.set_postfix_str(f"epoch {self.epochs}, objective {objective:.6g}{score}", refresh=False)
        if core is None:
            return False
        task, self.task = self.task, None
        return self.finish(task, self.wrap(core))

    def finish(self, task: Any, fitted: Fitted) -> bool:
        attributes = {"_fitted": fitted, "_edits": None}
        return bool(
            task.call_on_fit_task_end(
                estimator=self.estimator, reconstruction_attributes=attributes, **self.arguments
            )
        )


@contextmanager
def observe(
    estimator: Any, wrap: Callable[[Learner], Fitted], rows: int | None, **arguments: Any
) -> Iterator[Observer | None]:
    """Yield an observer for a fit on `rows` rows, or None if nobody is watching."""
    has_callbacks = hasattr(estimator, "_skl_callbacks")
    if not (estimator.verbose or has_callbacks):
        yield None
        return
    observer = Observer(estimator, wrap, arguments)
    with ExitStack() as stack:
        if estimator.verbose:
            from tqdm.auto import tqdm

            # With a stopping rule the number of epochs isn't known, and a total would mislead.
            total = rows * estimator.max_iter if rows and estimator.tol is None else None
            bar = tqdm(desc=type(estimator).__name__, total=total, unit=" rows", unit_scale=True, miniters=1)
            observer.bar = stack.enter_context(bar)
        if has_callbacks:
            observer.context = estimator._init_callback_context(max_subtasks=estimator.max_iter)
            observer.context.call_on_fit_task_begin(estimator=estimator, **arguments)
        yield observer
        if has_callbacks:
            observer.finish(observer.context, estimator._fitted)
