"""What the chapters share: the model they work on, the map, and the exercises' checks."""

from llmviz.course.lazy import LazyModel, LazyTokenizer
from llmviz.course.map import you_are_here
from llmviz.course.reporting import check

__all__ = ["LazyModel", "LazyTokenizer", "check", "you_are_here"]
