"""Saving a learner's functions as one script, with whatever else of theirs the functions use."""

import dis
import inspect
import itertools
import sys
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import CodeType
from typing import Any

import numpy as np

from llmviz.course.checking import Function
from llmviz.errors import LlmvizError

FRAME = Path(__file__).with_name("script_frame.py")
START, END = "# The learner's code goes from here\n", "# to here.\n"


def _global_names(code: CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _global_names(inner)


def _definition(name: str, value: Any, user: Function) -> str:
    """A line that gives the script what a notebook's global `name` holds."""
    module = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", "") or ""
    if module.partition(".")[0] in ("numpy", "gguf", *sys.stdlib_module_names):
        if inspect.ismodule(value):
            return f"import {module}" + f" as {name}" * (name != module)
        if hasattr(value, "__name__"):
            alias = f" as {name}" * (name != value.__name__)
            return f"from {module} import {value.__name__}{alias}"
    if isinstance(value, np.dtype):
        return f"{name} = np.dtype({value.descr if value.names else value.str!r})"
    if isinstance(value, float) and not np.isfinite(value):
        return f"{name} = float('{value}')"
    if isinstance(value, int | float | str | bytes | np.number):
        return f"{name} = {value!r}"
    raise LlmvizError(
        f"{user.__name__} uses {name}, which the script would not have. Write it yourself with "
        "def and NumPy, or move it inside the function."
    )


def their_code(functions: Sequence[Function]) -> str:
    """The functions' source, after that of their own helpers, imports and constants."""
    lines, sources = {"np": ""}, dict[str, str]()

    def gather(name: str, function: Function) -> None:
        sources[name] = textwrap.dedent(inspect.getsource(function))
        if function.__name__ not in (name, "<lambda>"):
            sources[name] += f"\n\n{name} = {function.__name__}\n"
        scope = function.__globals__
        for used in _global_names(function.__code__):
            if used in scope and used not in sources and used not in lines:
                if getattr(scope[used], "__globals__", None) is scope:
                    gather(used, scope[used])
                else:
                    lines[used] = _definition(used, scope[used], function) + "\n"

    for function in functions:
        gather(function.__name__, function)
    return "\n\n".join(filter(None, ["".join(lines.values()), *sources.values()]))


def save_script(functions: Sequence[Function], model: Path, path: Path) -> Path:
    """Write the script at `path` or, if another file is there, under the next free number."""
    before, _, rest = FRAME.read_text("utf-8").partition(START)
    theirs = f"MODEL = {str(model.resolve())!r}\n\n\n{their_code(functions)}"
    script = (before + theirs + rest.partition(END)[2]).encode()
    numbered = (path.with_stem(f"{path.stem}_{number}") for number in itertools.count(2))
    try:
        names = itertools.chain([path], numbered)
        free = next(name for name in names if not name.exists() or name.read_bytes() == script)
        free.write_bytes(script)
    except OSError as error:
        raise LlmvizError(f"Cannot save {path}: {error.strerror}.") from None
    return free
