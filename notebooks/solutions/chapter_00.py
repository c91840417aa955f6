"""Solutions for chapter 00, First token."""


def best_next(logits):
    return logits[-1].argmax()


def look_up(table, ids):
    return table[ids]
