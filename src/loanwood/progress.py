"""How long work reports its progress. The library counts; whoever runs it decides what to show."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Watcher = Callable[[str, int, int | None], None]
"""Called with a stage's title, the steps done and the total (None while unknown). Done equals total at the end."""

_watchers: list[Watcher] = []


@contextmanager
def watched_by(watcher: Watcher) -> Iterator[None]:
    _watchers.append(watcher)
    try:
        yield
    finally:
        _watchers.remove(watcher)


@contextmanager
def stage(title: str, total: int | None = None) -> Iterator[Callable[..., None]]:
    """Announce a stage, and yield `advance(steps=1)`."""
    done = 0

    def advance(steps: int = 1) -> None:
        nonlocal done
        done += steps
        for watcher in _watchers:
            watcher(title, done, total)

    advance(0)
    try:
        yield advance
    finally:
        if done != total:
            total = done
            advance(0)
