"""Weights that multiply with the compiled kernels, straight from the file, on every core."""

import os
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

import numba
import numpy as np
from numba.core import event
from threadpoolctl import ThreadpoolController

from llmviz.engine import kernels
from llmviz.engine.weights import Weights
from llmviz.formats.tensor import tiles

FEW_TOKENS = 6  # up to here, unpacking a row again for each token beats decoding it for BLAS
TILE_WEIGHTS = 1 << 20
WORKQUEUE_MINIMUM = 2_000_000  # weights; Numba's fallback threads take this long just to wake


class _Notice(event.Listener):
    """Says that Numba is compiling, which it does only if it found nothing on disk."""

    said = False

    def on_start(self, event: Any) -> None:
        if not self.said:
            print("Compiling the kernels, once for this computer…", file=sys.stderr, flush=True)
            self.said = True

    def on_end(self, event: Any) -> None:
        pass


class Cores:
    """The threads that all models in this process share."""

    def __init__(self) -> None:
        self.count: int = numba.config.NUMBA_NUM_THREADS
        self.lock = threading.Lock()  # Numba's fallback threads abort if two callers enter
        self.pool = ThreadPoolExecutor(self.count)
        self._blas, self._users = ThreadpoolController(), 0
        stored, x = np.frombuffer(bytes(34), np.uint8)[None], np.zeros((1, 32), np.float32)
        with event.install_listener("numba:compile", _Notice()):
            kernels.decode(0, stored, x)
            kernels.multiply(0, stored, x, x, 0, 1)
            kernels.multiply_on_threads(0, stored, x, x, 1)
        self.least_shared = WORKQUEUE_MINIMUM if numba.threading_layer() == "workqueue" else 50_000
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._go_alone)

    def _go_alone(self) -> None:
        """Threads do not survive a fork, and OpenMP aborts a child that asks for them."""
        self.count, self.lock = 1, threading.Lock()

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep BLAS to its caller's thread. Its own threads spin when idle, and starve ours."""
        with self.lock:
            if not self._users:
                self._limit = self._blas.limit(limits=1, user_api="blas")
            self._users += 1
        try:
            yield
        finally:
            with self.lock:
                self._users -= 1
                if not self._users:
                    self._limit.restore_original_limits()


_made, _making = cache(Cores), threading.Lock()


def cores() -> Cores:
    """The one `Cores`, even if two threads are the first to ask."""
    with _making:
        return _made()


def _few_tokens(kind: int, stored: np.ndarray, x: np.ndarray, y: np.ndarray) -> None:
    """Memory is the limit here, so the blocks are read once and never written out as floats."""
    shared = cores()
    if shared.count == 1 or x.size * len(stored) < shared.least_shared:
        kernels.multiply(kind, stored, x, y, 0, len(stored))
    else:
        with shared.lock:
            kernels.multiply_on_threads(kind, stored, x, y, shared.count)


def _many_tokens(kind: int, stored: np.ndarray, x: np.ndarray, y: np.ndarray) -> None:
    """Arithmetic is the limit here, so each thread decodes a tile and gives it to BLAS."""
    shared, (rows, width) = cores(), (len(stored), x.shape[1])
    tile_rows = min(-(-rows // shared.count), max(TILE_WEIGHTS // width, 192))
    waiting = iter(list(tiles(rows, width, tile_rows * width)))

    def work() -> None:
        room = np.empty((tile_rows, width), np.float32)
        for tile in waiting:  # whichever thread is free takes the next
            decoded = room[: len(stored[tile])]
            kernels.decode(kind, stored[tile], decoded)
            np.matmul(x, decoded.T, out=y[:, tile])

    with shared.claimed():
        helpers = [shared.pool.submit(work) for _ in range(shared.count - 1)]
        work()
        for helper in helpers:
            helper.result()


class KernelWeights(Weights):
    """A type that has no kernel takes the NumPy path."""

    @property
    def name(self) -> str:
        return "compiled"

    def running(self) -> Any:
        return cores().claimed()

    def product(self, name: str, x: np.ndarray, expert: int | None = None) -> np.ndarray:
        tensor = self.tensors[name]
        width = tensor.shape[-1]
        # The kernels check no bounds, so any shape that they do not expect goes to NumPy.
        if tensor.kind not in kernels.KINDS or width % 32 or x.shape[1:] != (width,):
            return super().product(name, x, expert)
        stored = tensor.data if expert is None else tensor.data[expert]
        y = np.empty((len(x), len(stored)), np.float32)
        multiply = _few_tokens if len(x) <= FEW_TOKENS else _many_tokens
        multiply(kernels.KINDS.index(tensor.kind), stored, np.array(x, np.float32, order="C"), y)
        return y
