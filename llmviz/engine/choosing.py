"""Choosing which kind of weights a model runs on."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from llmviz.engine.weights import Float32Weights, Weights
from llmviz.errors import LlmvizError, UnavailableError
from llmviz.formats import ModelFile, Tensor, block_size, dequantize

WEIGHTS_PATHS = ("auto", "numpy", "float32", "tiles")
FLOAT32_LIMIT = 250_000_000  # weights: a gigabyte once decoded


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """A plain loop over arrays, which Numba turns into machine code when it is first called."""
    try:
        import numba
    except ImportError:
        raise UnavailableError(
            "Compiling needs Numba. Run `python -m pip install numba`."
        ) from None
    return numba.njit(fastmath=True)(function)


def choose_weights(
    file: ModelFile,
    path: str,
    tensors: Mapping[str, Tensor] | None = None,
    decode: Callable[..., np.ndarray] = dequantize,
) -> Weights:
    """The weights for one of `WEIGHTS_PATHS`, once every type in the file is known to decode."""
    if path not in WEIGHTS_PATHS:
        raise LlmvizError(f"{path!r} is not a weights path. Use {', '.join(WEIGHTS_PATHS)}.")
    tensors = tensors or file.tensors
    for kind in {tensor.kind for tensor in tensors.values()}:
        try:
            dequantize(np.zeros(block_size(kind)[1], np.uint8), kind)
        except LlmvizError as error:
            raise file.error(f"its {error}") from None
    small = sum(tensor.size for tensor in tensors.values()) <= FLOAT32_LIMIT
    if path == "float32" or (path != "tiles" and small):
        return Float32Weights(tensors, decode)
    return Weights(tensors, decode)
