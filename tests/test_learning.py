"""Surprise, loss and gradient descent, and what chapter 06 says of them and of the real model."""

import re

import numpy as np
import pytest

from llmviz import LlmvizError, data_path
from llmviz.engine import candidates
from llmviz.text import (
    NGramModel,
    bits_per_byte,
    count_followers,
    kl_divergence,
    log_softmax,
    mean_loss,
    pair_shares,
    perplexity,
    read_text,
    softmax,
    surprise,
    train_bigram,
)

CORPUS, HELD_OUT = (read_text(data_path(name)) for name in ("corpus.txt", "held_out.txt"))
LETTERS = " abcdefghijklmnopqrstuvwxyz"


@pytest.fixture(scope="module")
def followers():
    return count_followers(CORPUS.encode(), 7)


def ngram_score(followers, data, n, k, given=1):
    nats = NGramModel(followers, n, k, range(256)).surprise(data)
    return bits_per_byte(nats[given - 1 :], len(data) - given)


def test_softmax_of_large_logits():
    assert softmax([1002, 1001, 1000]).round(3).tolist() == [0.665, 0.245, 0.090]


def test_each_row_is_marked_on_the_token_after_its_own():
    logits = np.log([[0.5, 0.25, 0.25], [0.1, 0.1, 0.8], [0.3, 0.3, 0.4]]) + 1000
    assert surprise(logits, [2, 0, 1]) == pytest.approx(-np.log([0.5, 0.1]))
    assert surprise(logits[:1], [2]).shape == surprise(logits[:0], []).shape == (0,)
    assert surprise([[0.0, -2000.0], [0.0, 0.0]], [0, 1]) == [2000]


def test_an_even_guess_among_bytes():
    nats = surprise(np.zeros((5, 256)), list(b"hello"))
    assert mean_loss(nats) == pytest.approx(np.log(256))
    assert perplexity(nats) == pytest.approx(256)
    assert bits_per_byte(nats, 4) == pytest.approx(8)


@pytest.mark.parametrize(
    "call",
    [
        lambda: surprise(np.zeros((2, 3)), [0, 1, 2]),
        lambda: surprise(np.zeros(3), [0, 1, 2]),
        lambda: surprise(np.zeros((2, 3)), [0, 3]),
        lambda: surprise(np.zeros((2, 3)), [0, -1]),
        lambda: surprise(np.zeros((2, 3)), [0, 0.5]),
        lambda: perplexity([]),
        lambda: bits_per_byte([], 0),
        lambda: pair_shares([1], 3),
        lambda: train_bigram(np.ones((2, 2)), 1, 5),
        lambda: train_bigram(np.eye(2) / 2, -1, 5),
        lambda: train_bigram(np.eye(2) / 2, 1, -1),
    ],
)
def test_bad_input_is_refused(call):
    with pytest.raises(LlmvizError):
        call()


def test_the_worked_example_of_kl_divergence():
    sure, even = np.log([0.9, 0.1]), np.log([0.5, 0.5])
    assert kl_divergence(sure, even).round(3) == 0.368
    assert kl_divergence(even, sure).round(3) == 0.511


def test_a_step_follows_the_measured_slope():
    seen = pair_shares([0, 1, 2, 0, 1, 1, 0], 3)
    history, losses = train_bigram(seen, rate=2, steps=4)
    for cell in np.ndindex(3, 3):
        nudged = history[3].copy()
        nudged[cell] += 1e-6
        slope = (-(seen * log_softmax(nudged)).sum() - losses[3]) / 1e-6
        assert history[4][cell] == pytest.approx(history[3][cell] - 2 * slope, abs=1e-5)


def test_training_on_letters_nears_counting_unless_the_rate_is_too_bold():
    ids = [LETTERS.index(letter) for letter in re.sub("[^a-z]+", " ", CORPUS.lower())]
    seen = pair_shares(ids, 27)
    lowest = -(seen[seen > 0] * np.log((seen / seen.sum(1, keepdims=True))[seen > 0])).sum()
    history, losses = train_bigram(seen, 30, 100)
    assert np.exp(losses[0]) == pytest.approx(27)
    assert (np.diff(losses) < 0).all() and lowest < losses[-1] < lowest + 0.05
    assert mean_loss(surprise(history[-1][ids[:500]], ids[:500])) < losses[0]
    best = {letter: LETTERS[history[-1][LETTERS.index(letter)].argmax()] for letter in "thdy"}
    assert best == {"t": "h", "h": "e", "d": " ", "y": " "}
    assert softmax(history[-1])[LETTERS.index("q")].max() < 0.2
    assert train_bigram(seen, 1, 100)[1][-1] > lowest + 0.5
    bold = train_bigram(seen, 150, 100)[1][50:]
    assert bold.min() > losses[-1] and (np.diff(bold) > 0.1).sum() > 10


def test_long_contexts_overfit(followers):
    old = [ngram_score(followers, CORPUS[:2000].encode(), n, 1) for n in range(1, 8)]
    new = [ngram_score(followers, HELD_OUT.encode(), n, 1) for n in range(1, 8)]
    assert old == sorted(old, reverse=True)
    assert np.argmin(new) + 1 == 4
    assert 2 < min(ngram_score(followers, HELD_OUT.encode(), n, 10) for n in (5, 6, 7)) < min(new)


@pytest.mark.parametrize(
    "prompt, fewest, most", [("For breakfast I had", 250, 350), ("Thank you very", 2, 2)]
)
def test_top_p_adapts_to_the_real_model(model, prompt, fewest, most):
    logits = model.logits(model.tokenizer.encode_prompt(prompt), last=True)[0]
    assert fewest <= len(candidates(logits, top_p=0.9)[0]) <= most


def test_only_the_draw_is_random(model):
    def write(temperature, seed):
        return "".join(model.generate("For breakfast I had", 6, temperature, seed=seed))

    assert write(0.8, 0) == write(0.8, 0) != write(0.8, 1)
    assert write(0, 0) == write(0, 1)


def test_the_real_model_is_surprised_by_a_piano_but_not_twice_by_a_name(model):
    ids = model.tokenizer.encode_prompt(
        "The baker, Odile Varnham, put the bread in the oven. "
        "An hour later, Odile Varnham took it out of the piano."
    )
    pieces, nats = model.tokenizer.pieces(ids[1:]), surprise(model.logits(ids), ids)
    assert pieces[nats.argmax()] == b" piano" and 19 < nats.max() < 20
    for ending in (b"ile", b"arn", b"ham"):
        first, second = nats[[piece == ending for piece in pieces]]
        assert first > 2 and second < 0.1


def test_the_real_model_needs_half_the_bits_of_counting(model, followers):
    ids = model.tokenizer.encode_prompt("\n\n".join(HELD_OUT.split("\n\n")[:5]))
    pieces = model.tokenizer.pieces(ids)
    data, given = b"".join(pieces), len(pieces[0])
    real = bits_per_byte(surprise(model.logits(ids), ids), len(data) - given)
    assert 0.45 < real / ngram_score(followers, data, 6, 10, given) < 0.56
    assert 7 < 8 / real < 8
