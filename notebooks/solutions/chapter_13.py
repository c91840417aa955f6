"""Solutions for chapter 13, Quantisation."""

import numpy as np


def absmax_codes(weights, bits):
    scale = np.abs(weights).max() / (2 ** (bits - 1) - 1)
    return scale, np.round(weights / scale).astype(int)


def decode_block(data):
    scale = float(np.frombuffer(data[:2], "<f2")[0])
    packed = np.frombuffer(data[2:], np.uint8).astype(int)
    codes = np.concatenate([packed & 15, packed >> 4])
    return scale * (codes - 8)
