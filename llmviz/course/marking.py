"""Running the exercises in a student's file through the checks, in a process of their own.

That process keeps an endless loop or a crash from ending the marking. It is not a sandbox.
"""

import ast
import contextlib
import linecache
import multiprocessing
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from IPython.core.inputtransformer2 import TransformerManager

from llmviz.course.chapters import read_notebook
from llmviz.course.checking import judge
from llmviz.course.exercises import by_chapter, by_name
from llmviz.errors import LlmvizError
from llmviz.text import read_text

START_SECONDS = 60  # allowed for the process and the file's imports, beyond an exercise's time


class Mark(NamedTuple):
    exercise: str
    status: str  # "passed", "failed" or "unsolved"
    message: str


def _cells(path: Path) -> list[str]:
    if path.suffix.lower() == ".py":
        return [read_text(path)]
    return [cell.source for cell in read_notebook(path).cells if cell.cell_type == "code"]


def _is_figure(statement: ast.stmt) -> bool:
    decorators = getattr(statement, "decorator_list", [])
    return any(re.match(r"(explore|show)\b", ast.unparse(each)) for each in decorators)


def _define(cells: list[str]) -> tuple[dict[str, Any], dict[str, str]]:
    """Run the imports, definitions and assignments. Also gives why a function is missing."""
    kinds = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef, ast.Assign, ast.AnnAssign)
    namespace: dict[str, Any] = {"__name__": "student"}
    broken: dict[str, str] = {}
    for number, cell in enumerate(cells, 1):
        name, code = f"cell {number}", TransformerManager().transform_cell(cell)
        linecache.cache[name] = (len(code), None, code.splitlines(keepends=True), name)
        try:
            statements = ast.parse(code, name).body
        except SyntaxError as error:
            broken |= dict.fromkeys(re.findall(r"def\s+(\w+)", code), f"SyntaxError: {error}")
            continue
        for statement in statements:
            if isinstance(statement, kinds) and not _is_figure(statement):
                with contextlib.suppress(Exception):  # what needed it will fail, and say so
                    exec(compile(ast.Module([statement], []), name, "exec"), namespace)
    return namespace, broken


def _work(cells: list[str], names: list[str], scratch: str, results: Connection) -> None:
    os.chdir(scratch)
    with open(os.devnull, "w", encoding="utf-8") as sys.stdout:
        sys.stderr = sys.stdout
        namespace, broken = _define(cells)
        results.send(None)
        for name in names:
            if name in namespace:
                verdict = judge(by_name()[name], namespace[name])
                results.send(Mark(name, verdict.status, verdict.message))
            elif name in broken:
                results.send(Mark(name, "failed", broken[name]))
            else:
                results.send(Mark(name, "unsolved", "The file has no function of this name."))


def _until_stuck(cells: list[str], names: list[str], seconds: float) -> Iterator[Mark]:
    """Marks in order, up to and including the first exercise that hangs or ends the process."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe(duplex=False)

    def receive(wait: float) -> Any:
        if not ours.poll(wait):
            raise TimeoutError
        return ours.recv()

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        worker = context.Process(target=_work, args=(cells, names, scratch, theirs), daemon=True)
        worker.start()
        theirs.close()
        name = None
        try:
            receive(START_SECONDS + seconds)
            for name in names:  # noqa: B007
                yield receive(seconds)
        except (TimeoutError, EOFError, BrokenPipeError) as error:
            fate = "ran out of time" if isinstance(error, TimeoutError) else "ended the process"
            for each in [name] if name else names:
                yield Mark(each, "failed", f"{'It' if name else 'Code outside it'} {fate}.")
        finally:
            worker.kill()
            worker.join()


def mark(path: Path, seconds: float) -> list[Mark]:
    """Every exercise of each chapter that the file has any exercise from."""
    cells = _cells(path)
    mentioned = set(re.findall(r"(?:def\s+|check\()(\w+)", "\n".join(cells)))
    groups = [[exercise.name for exercise in group] for group in by_chapter().values()]
    names = [name for group in groups if mentioned.intersection(group) for name in group]
    if not names:
        raise LlmvizError(f"{path} has none of the course's exercises. Were they renamed?")
    marks: list[Mark] = []
    while len(marks) < len(names):
        marks += _until_stuck(cells, names[len(marks) :], seconds)
    return marks
