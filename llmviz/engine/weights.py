"""How the forward pass gets at the weights. It asks only for "these rows" and "this product"."""

from collections.abc import Callable, Mapping

import numpy as np

from llmviz.formats import Tensor, dequantize
from llmviz.formats.tensor import tiles


class Weights:
    """Decodes a few rows at a time, straight from the file, so that any size of model fits."""

    name = "tiles"

    def __init__(
        self, tensors: Mapping[str, Tensor], decode: Callable[..., np.ndarray] = dequantize
    ) -> None:
        self.tensors, self.decode = tensors, decode
        self._decoded: dict[str, np.ndarray] = {}

    def whole(self, name: str) -> np.ndarray:
        """A tensor decoded once and kept."""
        if name not in self._decoded:
            tensor = self.tensors[name]
            values = self.decode(tensor.data.reshape(-1, tensor.row_bytes), tensor.kind)
            values = np.asarray(values, np.float32).reshape(tensor.shape)
            values.flags.writeable = False  # a swapped op must not change the model
            self._decoded[name] = values
        return self._decoded[name]

    def rows(self, name: str, ids: np.ndarray) -> np.ndarray:
        """table[ids], reading those rows only: (ids,) to (ids, width)."""
        tensor = self.tensors[name]
        return self.decode(tensor.data[ids], tensor.kind)

    def product(self, name: str, x: np.ndarray, expert: int | None = None) -> np.ndarray:
        """x @ matrix.T: (tokens, inputs) to (tokens, outputs). `expert` picks from a stack."""
        tensor = self.tensors[name]
        stored = tensor.data if expert is None else tensor.data[expert]  # (outputs, row_bytes)
        y = np.empty((len(x), len(stored)), np.float32)
        for tile in tiles(len(stored), tensor.shape[-1]):
            y[:, tile] = x @ self.decode(stored[tile], tensor.kind).T
        return y

    def replacing(self, changed: Mapping[str, Tensor]) -> "Weights":
        """The same weights with some tensors exchanged. What is already decoded is shared."""
        other = type(self)({**self.tensors, **changed}, self.decode)
        other._decoded = {name: kept for name, kept in self._decoded.items() if name not in changed}
        return other


class Float32Weights(Weights):
    """Decodes each matrix on first use and keeps it: simple and quick, at 4 bytes a weight."""

    name = "float32"

    def product(self, name: str, x: np.ndarray, expert: int | None = None) -> np.ndarray:
        if expert is not None:  # most experts are never chosen, so none is kept
            return super().product(name, x, expert)
        return (self.whole(name) @ x.T).T
