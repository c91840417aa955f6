"""Text to token ids and back."""

from llmviz.tokenizer.base import TextStream, Tokenizer
from llmviz.tokenizer.byte_level import spell, unspell
from llmviz.tokenizer.splitting import pre_tokenize
from llmviz.tokenizer.training import TrainedBPE, train_bpe

__all__ = ["TextStream", "Tokenizer", "TrainedBPE", "pre_tokenize", "spell", "train_bpe", "unspell"]
