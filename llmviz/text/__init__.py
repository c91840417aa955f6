"""Text and small numerical ideas that need no model."""

from llmviz.text.files import decode_text, read_text
from llmviz.text.probability import kl_divergence, log_softmax, softmax
from llmviz.text.showing import byte_size, printable, visible

__all__ = [
    "byte_size",
    "decode_text",
    "kl_divergence",
    "log_softmax",
    "printable",
    "read_text",
    "softmax",
    "visible",
]

# Each further module's `__all__` is exported too.
for _found in __import__("pkgutil").iter_modules(__path__):
    _module = __import__("importlib").import_module(f"{__name__}.{_found.name}")
    for _name in getattr(_module, "__all__", ()):
        globals()[_name] = getattr(_module, _name)
        __all__.append(_name)
