"""What the chapters share: their model, the map, the exercises' checks, and the workshop."""

from llmviz.course.bugs import BUGS, Setup, flip_bit
from llmviz.course.lazy import LazyModel, LazyTokenizer
from llmviz.course.map import you_are_here
from llmviz.course.reporting import check
from llmviz.course.symptoms import Examination, Symptoms
from llmviz.course.workshop import Trial, Workshop

__all__ = [
    "BUGS",
    "Examination",
    "LazyModel",
    "LazyTokenizer",
    "Setup",
    "Symptoms",
    "Trial",
    "Workshop",
    "check",
    "flip_bit",
    "you_are_here",
]
