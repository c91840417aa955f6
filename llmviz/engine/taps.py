"""Taps that record a pass or change it."""

from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import NoReturn

import numpy as np

from llmviz.engine.ops import Tap
from llmviz.errors import LlmvizError


class _NotTraced(LlmvizError, KeyError):
    __str__ = LlmvizError.__str__


class Trace(dict[str, np.ndarray]):
    """The named values of one pass, in the order that they were computed."""

    def __missing__(self, name: str) -> NoReturn:
        some = ", ".join(list(self)[:8])
        raise _NotTraced(f"The trace has no value called {name!r}. It starts: {some}.")


def chained(first: Tap, second: Tap) -> Tap:
    """One tap after another. If the second returns nothing, the value stays as it was."""

    def both(name: str, value: np.ndarray) -> np.ndarray:
        value = first(name, value)
        changed = second(name, value)
        return value if changed is None else changed

    return both


def matching(names: str | Iterable[str] | None) -> Callable[[str], bool]:
    """The test of whether a name is wanted. A `*` stands for anything, and None wants all."""
    patterns = ["*"] if names is None else [names] if isinstance(names, str) else list(names)
    return lambda name: any(fnmatchcase(name, pattern) for pattern in patterns)


def nothing_called(names: object) -> LlmvizError:
    return LlmvizError(f"No value is called {names!r}. Try 'l_out-*', or trace them all.")


def edit(changes: Mapping[str, Callable[[np.ndarray], np.ndarray]]) -> Tap:
    """A tap that passes some values through functions: `edit({"ffn_out-*": np.zeros_like})`."""

    def tap(name: str, value: np.ndarray) -> np.ndarray:
        for pattern, change in changes.items():
            if fnmatchcase(name, pattern):
                value = change(value)
        return value

    return tap
