"""Watching a long pass from outside: for a progress bar, or to stop it by raising."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    """How far one call of the model has come."""

    share: float  # 0 before any work, 1 after the last block
    tokens: int  # how many it was given
    parameters: int  # the size of the model


Watcher = Callable[[Progress], None]
current_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    """Within this, on this thread, a model calls `watcher` as it starts and after each block."""
    token = current_watcher.set(watcher)
    try:
        yield
    finally:
        current_watcher.reset(token)
