"""Solutions for chapter 07, Mixing."""


def mix_vectors(vectors, alpha):
    mixed = vectors.copy()
    for token in range(1, len(vectors)):
        context = vectors[:token].mean(axis=0)
        mixed[token] = (1 - alpha) * vectors[token] + alpha * context
    return mixed


def memory_horizon(gamma, threshold):
    distance, share = 0, 1.0
    while share >= threshold:
        distance, share = distance + 1, share * gamma
    return distance
