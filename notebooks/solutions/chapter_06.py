"""Solutions for chapter 06, Prediction."""

import numpy as np


def stable_softmax(logits):
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def keep_top_p(chances, p):
    kept = np.zeros_like(chances)
    for token in np.argsort(-chances):
        kept[token] = chances[token]
        if kept.sum() >= p:
            break
    return kept / kept.sum()
