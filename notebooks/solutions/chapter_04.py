"""Solutions for chapter 04, Embeddings."""

import numpy as np


def flat_product(weights, vectors, width):
    results = []
    for token in range(len(vectors) // width):
        for row in range(len(weights) // width):
            total = 0
            for column in range(width):
                total += weights[row * width + column] * vectors[token * width + column]
            results.append(total)
    return results


def nearest_rows(table, vector, count):
    cosines = table @ vector / (np.linalg.norm(table, axis=1) * np.linalg.norm(vector))
    return np.argsort(-cosines)[:count]
