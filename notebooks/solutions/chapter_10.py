"""Solutions for chapter 10, The block."""

import numpy as np


def normalise_rms(x, weight, epsilon):
    mean_square = (x**2).mean(axis=-1, keepdims=True)
    return x / np.sqrt(mean_square + epsilon) * weight


def gated_unit(x, gate, up, down):
    gates = x @ gate.T  # (tokens, inner)
    opened = gates / (1 + np.exp(-gates))  # SiLU
    return (opened * (x @ up.T)) @ down.T
