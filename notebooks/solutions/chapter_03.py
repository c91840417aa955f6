"""Solutions for chapter 03, Rectangles."""


def masked_mean(values, mask):
    return (values * mask).sum(axis=1) / mask.sum(axis=1)


def make_buckets(lengths, size):
    order = sorted(range(len(lengths)), key=lambda position: lengths[position])
    return [order[start : start + size] for start in range(0, len(order), size)]
