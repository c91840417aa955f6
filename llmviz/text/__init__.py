"""Text and small numerical ideas that need no model."""

from llmviz.text.batching import length_buckets, mean_pool, pad_rows, padded_cells, truncation_mask
from llmviz.text.cost import (
    attention_cost,
    cache_bytes,
    recurrent_cost,
    score_count,
    tiled_attention,
)
from llmviz.text.counting import NGramModel, count_followers, count_vector, ngrams, split_words
from llmviz.text.files import decode_text, read_text
from llmviz.text.learning import (
    bits_per_byte,
    mean_loss,
    pair_shares,
    perplexity,
    surprise,
    train_bigram,
)
from llmviz.text.mixing import flat_triangle, hops, horizon, mix, recurrence, retention, stops
from llmviz.text.positions import stretch_factors
from llmviz.text.probability import kl_divergence, log_softmax, softmax
from llmviz.text.rounding import round_to_bits
from llmviz.text.showing import byte_size, printable, visible
from llmviz.text.unicode import code_points, differs_at, graphemes, index_keys, safe_cuts
from llmviz.text.vectors import cosine

__all__ = [
    "NGramModel",
    "attention_cost",
    "bits_per_byte",
    "byte_size",
    "cache_bytes",
    "code_points",
    "cosine",
    "count_followers",
    "count_vector",
    "decode_text",
    "differs_at",
    "flat_triangle",
    "graphemes",
    "hops",
    "horizon",
    "index_keys",
    "kl_divergence",
    "length_buckets",
    "log_softmax",
    "mean_loss",
    "mean_pool",
    "mix",
    "ngrams",
    "pad_rows",
    "padded_cells",
    "pair_shares",
    "perplexity",
    "printable",
    "read_text",
    "recurrence",
    "recurrent_cost",
    "retention",
    "round_to_bits",
    "safe_cuts",
    "score_count",
    "softmax",
    "split_words",
    "stops",
    "stretch_factors",
    "surprise",
    "tiled_attention",
    "train_bigram",
    "truncation_mask",
    "visible",
]
