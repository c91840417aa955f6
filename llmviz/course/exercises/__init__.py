"""The exercises' checks: one module for each chapter, each with a list called `EXERCISES`."""

import importlib
import pkgutil
from functools import cache

from llmviz.course.checking import Exercise


@cache
def by_chapter() -> dict[str, list[Exercise]]:
    """The exercises of each chapter, under its number: "01", "02" and so on."""
    names = sorted(module.name for module in pkgutil.iter_modules(__path__))
    modules = {name: importlib.import_module(f"{__name__}.{name}") for name in names}
    return {name.removeprefix("chapter_"): module.EXERCISES for name, module in modules.items()}


def by_name() -> dict[str, Exercise]:
    """Every exercise, under the name of the function that the learner writes."""
    return {exercise.name: exercise for group in by_chapter().values() for exercise in group}
