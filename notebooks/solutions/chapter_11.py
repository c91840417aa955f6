"""Solutions for chapter 11, Cost."""

import numpy as np

from llmviz.text import softmax


def cache_size(tokens, blocks, width, heads, kv_heads, bits):
    head_size = width // heads
    numbers = 2 * kv_heads * head_size  # a key and a value, for one token in one block
    return tokens * blocks * numbers * bits // 8


def cached_step(query, key, value, keys, values):
    keys, values = np.vstack([keys, key]), np.vstack([values, value])
    shares = softmax(keys @ query / np.sqrt(len(query)))  # no mask: nothing here is in the future
    return shares @ values, keys, values
