"""Text to token ids and back."""

from llmviz.tokenizer.base import TextStream, Tokenizer
from llmviz.tokenizer.byte_level import spell, unspell
from llmviz.tokenizer.splitting import pre_tokenize

__all__ = ["TextStream", "Tokenizer", "pre_tokenize", "spell", "unspell"]
