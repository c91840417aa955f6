"""Model files: the GGUF layout, quantisation blocks, and llama2.c checkpoints."""

from llmviz.formats.blocks import Q4_0, Q8_0, decode_q4_0, decode_q8_0
from llmviz.formats.k_blocks import Q4_K, Q6_K, decode_q4_k, decode_q6_k, unpack_q4_k, unpack_q6_k
from llmviz.formats.quantization import block_size, dequantize, quantize, stored_bytes
from llmviz.formats.reading import read_model_file
from llmviz.formats.recipes import RECIPES, recipe_types
from llmviz.formats.tensor import Field, ModelFile, Tensor, TensorInfo
from llmviz.formats.writing import quantize_file

__all__ = [
    "Q4_0",
    "Q4_K",
    "Q6_K",
    "Q8_0",
    "RECIPES",
    "Field",
    "ModelFile",
    "Tensor",
    "TensorInfo",
    "block_size",
    "decode_q4_0",
    "decode_q4_k",
    "decode_q6_k",
    "decode_q8_0",
    "dequantize",
    "quantize",
    "quantize_file",
    "read_model_file",
    "recipe_types",
    "stored_bytes",
    "unpack_q4_k",
    "unpack_q6_k",
]
