"""Solutions for chapter 08, Attention."""

import numpy as np


def causal_attention(q, k, v):
    tokens, size = q.shape
    scores = q @ k.T / np.sqrt(size)  # a row for each query, a column for each key
    scores = np.where(np.tri(tokens, dtype=bool), scores, -np.inf)
    powers = np.exp(scores - scores.max(axis=1, keepdims=True))
    shares = powers / powers.sum(axis=1, keepdims=True)
    return shares @ v


def split_heads(x, heads):
    by_token = x.reshape(len(x), heads, -1)  # (tokens, heads, size)
    return by_token.swapaxes(0, 1)
