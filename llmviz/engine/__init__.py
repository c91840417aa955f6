"""The transformer: its ops, the forward pass, the cache, sampling and tracing."""

from llmviz.engine.cache import KVCache, update_cache
from llmviz.engine.choosing import compiled
from llmviz.engine.config import Config
from llmviz.engine.forward_pass import block, feed_forward, forward, mixture, self_attention
from llmviz.engine.generation import Step
from llmviz.engine.layer import Layer, Ops
from llmviz.engine.model import Model
from llmviz.engine.ops import (
    attention,
    causal_mask,
    gelu,
    layer_norm,
    rms_norm,
    rope,
    rope_frequencies,
    route,
    silu,
    swiglu,
)
from llmviz.engine.progress import Progress, watching
from llmviz.engine.sampling import candidates, likeliest, sample
from llmviz.engine.taps import Trace, edit
from llmviz.engine.tracing import Operation, operations

__all__ = [
    "Config",
    "KVCache",
    "Layer",
    "Model",
    "Operation",
    "Ops",
    "Progress",
    "Step",
    "Trace",
    "attention",
    "block",
    "candidates",
    "causal_mask",
    "compiled",
    "edit",
    "feed_forward",
    "forward",
    "gelu",
    "layer_norm",
    "likeliest",
    "mixture",
    "operations",
    "rms_norm",
    "rope",
    "rope_frequencies",
    "route",
    "sample",
    "self_attention",
    "silu",
    "swiglu",
    "update_cache",
    "watching",
]
