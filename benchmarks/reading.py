"""The header walk against gguf.GGUFReader, and how tokenizing grows with the text.

Usage: python -m benchmarks.reading FILE...

Each FILE is a GGUF, which may hold only a vocabulary.
"""

import random
import string
import sys
import time
from collections.abc import Callable
from functools import partial

import gguf

import llmviz
from llmviz.formats import read_model_file


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def texts(size: int) -> dict[str, str]:
    """Made-up words, so that remembering a word that was seen before saves nothing."""
    rng = random.Random(size)
    return {
        "words": "".join(rng.choices(string.ascii_lowercase + " " * 5, k=size)),
        "one word": "".join(rng.choices(string.ascii_lowercase, k=size)),
        "one letter": "a" * size,
    }


def main(path: str) -> None:
    ours = min(seconds(partial(read_model_file, path)) for _ in range(3))
    theirs = min(seconds(partial(gguf.GGUFReader, path)) for _ in range(3))
    print(
        f"{path}\n  header: {ours:.3f} s against {theirs:.2f} s, {theirs / ours:.0f} times as fast"
    )
    for kind in texts(1):
        short, long = (
            min(seconds(partial(llmviz.load_tokenizer(path).encode, text)) for _ in range(3))
            for text in (texts(10_000)[kind], texts(100_000)[kind])
        )
        print(f"  {kind}: 100,000 characters in {long:.2f} s, {long / short:.1f} times 10,000")


if __name__ == "__main__":
    for each in sys.argv[1:]:
        main(each)
