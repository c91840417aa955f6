"""Solutions for chapter 12, Autopsy."""

import struct


def parse_header(data):
    version, tensors, keys, length = struct.unpack("<IQQQ", data[4:32])
    return version, tensors, keys, data[32 : 32 + length].decode()


def write_tiny_gguf(name, values):
    file = b"GGUF" + struct.pack("<IQQ", 3, 1, 0)  # version 3, one tensor, no keys
    file += struct.pack("<Q", len(name.encode())) + name.encode()
    file += struct.pack("<I", values.ndim)
    for size in reversed(values.shape):
        file += struct.pack("<Q", size)
    file += struct.pack("<IQ", 0, 0)  # float32, at the very start of the data
    file += bytes(-len(file) % 32)
    return file + values.astype("<f4").tobytes()
