"""How a function becomes a Prefect task without its loans reaching Prefect's database."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import ParamSpec, TypeVar

from prefect import get_run_logger, task
from prefect.cache_policies import NO_CACHE

from loanwood.errors import LoanwoodError, explained
from loanwood.progress import as_lines, watched_by

P = ParamSpec("P")
R = TypeVar("R")


class StepFailed(Exception):
    """Prefect stores an exception's text, so this carries the original unseen, for the terminal."""

    def __init__(self, message: str, original: Exception | None = None) -> None:
        super().__init__(message)
        self.original = original


def step(function: Callable[P, R]) -> Callable[P, R]:
    """A task that neither hashes nor stores its arguments and result, and logs its progress to the run."""

    @task(name=function.__name__.replace("_", " "), cache_policy=NO_CACHE, persist_result=False)
    @wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> R:
        with watched_by(as_lines(get_run_logger().info)), _without_cells():
            return function(*args, **kwargs)

    return run


@contextmanager
def _without_cells() -> Iterator[None]:
    try:
        with explained():
            yield
    except LoanwoodError as error:
        advice = " `loanwood check` shows the values." if error.cells else ""
        raise StepFailed(error.redacted() + advice, error) from None
    except Exception as error:
        # A library's message may quote any cell.
        place = traceback.extract_tb(error.__traceback__)[-1]
        message = f"{type(error).__name__} in {place.name}. Run the command in a terminal to see the whole error."
        raise StepFailed(message, error) from None
