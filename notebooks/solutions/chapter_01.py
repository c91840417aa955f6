"""Solutions for chapter 01, Bytes."""

from unicodedata import normalize


def safe_prefix(data, limit):
    while limit < len(data) and data[limit] >> 6 == 0b10:  # a continuation byte follows the cut
        limit -= 1
    return data[:limit]


def repair_index(index):
    repaired = {}
    for key, records in index.items():
        new_key = normalize("NFC", key)
        repaired[new_key] = sorted(repaired.get(new_key, []) + records)
    return repaired
