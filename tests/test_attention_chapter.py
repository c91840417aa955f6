"""What chapter 08 says, checked against its own figures."""

import numpy as np
import pytest

from llmviz.engine import causal_mask
from tests.support.sweep import NOTEBOOKS, count_passes, run_cells


@pytest.fixture(scope="module")
def chapter():
    names = {"__name__": "__main__"}
    run_cells(NOTEBOOKS / "08_attention.ipynb", names)
    yield names
    names.clear()


def test_bank_matches_flooded_best_but_takes_from_river(chapter):
    queries = np.tile([2.0, 0.0], (4, 1))
    scores, shares, outputs = chapter["attend"](
        queries, chapter["KEYS"], chapter["VALUES"], causal_mask(4)
    )
    assert scores[2].tolist() == [-2, 3, 1, 4]
    assert shares[2] == pytest.approx([0.02, 0.79, 0.19, 0], abs=0.005)
    assert outputs[2] == pytest.approx(shares[2] @ chapter["VALUES"])


def test_scaling_keeps_the_shares_soft_at_every_size(chapter):
    largest = {on: shares.max(axis=2).mean(axis=1) for on, shares in chapter["TRIALS"].items()}
    assert (largest[True] < 0.35).all()
    assert largest[False][chapter["SIZES"].index(256)] > 0.9


@pytest.mark.parametrize(
    "mask, changed, moved",
    [
        ("causal", 4, "bank, was, muddy"),
        ("padding", 4, "the, river, bank, was, muddy"),
        ("causal", 0, "the, river, bank, was, muddy"),
        ("both", 0, "none"),
    ],
)
def test_what_each_mask_lets_through(chapter, mask, changed, moved):
    assert chapter["masking"].set(mask=mask, changed=changed).readout.endswith(f": {moved}.")


def test_a_later_token_never_changes_earlier_logits(model):
    first, second = (model.tokenizer.encode(f"the bank of the {end}") for end in ("river", "town"))
    assert np.abs(model.logits(first) - model.logits(second))[:-1].max() < 1e-3


def test_the_heads_that_the_presets_show(chapter, model):
    ids = tuple(model.tokenizer.encode_prompt(chapter["PROMPT"]))
    shares, pieces = chapter["all_shares"](ids), model.tokenizer.pieces(ids)
    assert shares.shape == (30, 9, 16, 16)
    assert shares[10, 8, 2, 1] == pytest.approx(0.49, abs=0.02)
    assert pieces[shares[18, 6, -1].argmax()] == b" Qu"
    assert np.diagonal(shares[16, 0], -1).mean() > 0.8
    assert shares[24, 0, 1:, 0].mean() > 0.85


@pytest.mark.parametrize("start", ["The", "A", "Muddy"])
def test_the_sink_is_the_first_token_whatever_it_is(chapter, model, start):
    ids = model.tokenizer.encode_prompt(chapter["PROMPT"].replace("The", start))
    assert chapter["all_shares"](tuple(ids))[:, :, 1:, 0].mean() > 0.5


def test_browsing_heads_never_runs_the_model(chapter, monkeypatch):
    chapter["looking_back"].set()
    passes = count_passes(monkeypatch)
    for place in range(9):
        assert not chapter["looking_back"].set(block=3 * place, head=place, token=place).error
    assert not passes


def test_measuring_finds_the_two_heads(chapter):
    assert chapter["best_head"]("previous token") == (16, 0)
    assert chapter["best_head"]("copying") == (18, 6)
    _, again, habits = chapter["survey"]()
    assert len(again) == 19 and 2 <= (habits["copying"] > 0.5).sum() <= 6
    assert habits["sink"].mean() == pytest.approx(0.45, abs=0.005)


def test_one_head_matters_on_the_list_but_not_on_prose(chapter):
    again, (whole, prose, _) = chapter["survey"]()[1], chapter["measure"]()
    assert whole[again].mean() == pytest.approx(1.17, abs=0.05)
    for habit, loss in {"previous token": 4.36, "copying": 2.19, "sink": 1.17}.items():
        listed_off, prose_off, (_, name) = chapter["measure"](*chapter["best_head"](habit))
        assert name > 0.5, habit
        assert listed_off[again].mean() == pytest.approx(loss, abs=0.1), habit
        assert prose_off.mean() == pytest.approx(prose.mean(), abs=0.06), habit


def test_the_copying_head_needs_the_previous_token_head(chapter):
    assert chapter["measure"]()[2] == pytest.approx([0.91, 0.65], abs=0.005)
    assert chapter["measure"](16, 0)[2][0] == pytest.approx(0.26, abs=0.005)


def test_a_long_prompt_is_cut_and_says_so(chapter):
    figure = chapter["looking_back"]
    assert "Only the first 24 tokens" in figure.set(prompt="1234567890" * 4, token=-1).readout
    assert "Only" not in figure.set(prompt=chapter["PROMPT"]).readout


def test_the_loss_falls_without_the_mask(chapter):
    assert chapter["no_mask"].frame.readout == "Loss is 3.1 with the causal mask, and 0.5 without."
