"""Chapter 14: what its text says of the figures, and its streaming panel in a real browser."""

import re
import runpy

import numpy as np
import pytest
from playwright.sync_api import expect

from llmviz.viz import GREEN, Notice
from tests.support.browser import jupyterlab
from tests.support.sweep import NOTEBOOKS, Sweep, count_passes, run_cells


@pytest.fixture(scope="module")
def chapter():
    namespace = {"__name__": "__main__"}
    run_cells(NOTEBOOKS / "14_inference.ipynb", namespace)
    yield namespace
    namespace.clear()


def played(figure, **settings):
    figure._reset_button.click()
    figure.set(**settings)
    Sweep(figure).shown("Start", may_refuse=True)
    return figure.frame


def test_a_row_is_where_the_figure_says(chapter, model):
    *_, dump, curve, readout = chapter["get_rows"](7)
    assert readout == chapter["get_rows"](14)[-1]
    token, first, last = (int(n.replace(",", "")) for n in re.findall(r"\d[\d,]*", readout))
    assert (
        model.file.data[first : last + 1].tobytes()
        == model.tensors["token_embd.weight"].data[token].tobytes()
    )
    assert bytes(dump.data) == model.file.data[first:][:168].tobytes()
    assert np.array_equal(curve.lines.ys, model.rows([token])[0])


def test_hello_in_qwen(chapter):
    frame = chapter["a_larger_table"].frame
    assert frame.readout == (
        "Hello is 9707: 1,152 bytes at offset 11,182,464 in a {2048, 151936} table, "
        "giving 2,048 floats."
    )
    assert "8 Q4_K blocks" in frame.views[0].stages["1,152 bytes"]
    assert "shape card" in frame.views[-1].text and "blk.0.ffn_down" in frame.views[-1].text


def test_stepping_reaches_every_operation_without_a_pass(chapter, monkeypatch):
    passes = count_passes(monkeypatch)
    steps = [chapter["steps_through"](block) for block in range(30)]
    assert len({op.name for ops in steps for op in ops}) == 1 + 30 * 18 + 2 == 543
    assert len({tuple(op.kind for op in ops) for ops in steps}) == 1
    assert steps[10][8].name == "kq_soft_max-10"
    for step, op in enumerate(steps[10]):
        _, line, printed, *_ = chapter["every_operation"](10, step)
        assert op.name.partition("-")[0] in line.source and op.headline in printed.source
    assert not passes


def test_looking_back_at_a_token_runs_nothing(chapter, monkeypatch):
    figure = chapter["write"]
    assert played(figure, length=8).readout.startswith("Tokens written: 8.")
    passes = count_passes(monkeypatch)
    (text,), (bars, _) = figure.set(look_at=1).views[0].columns
    assert len(text.pieces) == 16 + 8 and text.mark == 16 and bars.labels[0] == b" Qu"
    assert all("%" in tip for tip in text.tips[16:]) and not passes


def test_a_full_context_says_so(chapter):
    text, notice = played(chapter["write"], context=24, temperature=0.0).views[0].columns[0]
    assert len(text.pieces) == 24 and set(text.color[16:]) == {GREEN}
    assert isinstance(notice, Notice) and "context is full" in notice.text


def test_a_prompt_that_overfills_the_context_is_refused(chapter):
    frame = played(chapter["write"], context=24, prompt="word " * 30)
    assert "the context has room for 24" in frame.views[0].text


def test_a_chat_remembers_only_what_is_sent(chapter):
    sent, reply, readout = chapter["what_is_sent"](resend=True)
    assert b"".join(sent.pieces).startswith(b"<|im_start|>system\n")
    assert b" Pepper" in reply.pieces and reply.pieces[-1] == b"<|im_end|>"
    assert "stop token" in readout
    sent, reply, _ = chapter["what_is_sent"](resend=False)
    assert b" Pepper" not in sent.pieces + reply.pieces


def test_a_false_answer_is_as_sure_as_a_true_one(chapter):
    true, false, _ = chapter["true_or_false"]()
    assert b"Ankara" in b"".join(true.pieces) and b"Yangon" in b"".join(false.pieces)
    assert np.mean(false.values) == pytest.approx(np.mean(true.values), abs=0.03)
    assert false.values[false.pieces.index(b" Yang")] > true.values[true.pieces.index(b" Ank")]
    _, invented, _ = chapter["true_or_false"]("What is the capital of Zembrovia?")
    assert np.mean(invented.values) < np.mean(true.values) - 0.15


def test_a_solved_loop_drives_the_model(chapter, monkeypatch):
    solutions = runpy.run_path(str(NOTEBOOKS / "solutions" / "chapter_14.py"))
    monkeypatch.setitem(chapter, "generation_loop", solutions["generation_loop"])
    assert chapter["your_loop"]()[0].pieces[16:18] == [b" Qu", b"ill"]


def test_the_picker_switches_and_switches_back(chapter, tiny_model):
    picker, opening = chapter["pick_a_model"], chapter["pick_a_model"].frame.readout
    assert "tiny qwen3moe" in picker.set(path=f'"{tiny_model("qwen3moe")}"').readout
    assert "ffn_moe_topk" in chapter["every_operation"].set().views[0].pieces
    assert "nothing has changed" in picker.set(path="no such file").readout
    assert chapter["model"].name == "tiny qwen3moe"
    picker._reset_button.click()
    assert picker.frame.readout == opening


def test_text_streams_in_the_browser_and_stops(browser):
    with jupyterlab() as lab:
        lab.open("14_inference.ipynb")
        lab.run_all()
        figure, page = lab.figure("write"), lab.page
        readout = figure.get_by_role("status")
        start, stop = (figure.get_by_role("button", name=name) for name in ("Start", "Stop"))
        patient = {"timeout": 120_000}

        figure.get_by_role("textbox").fill("Once upon a time, there was")
        figure.get_by_role("textbox").press("Enter")
        expect(readout).to_contain_text("7 tokens so far", **patient)
        figure.locator(".widget-slider", has_text="Length").get_by_role("slider").press("End")
        expect(figure.locator(".widget-slider", has_text="Look at")).to_contain_text(
            "96", **patient
        )

        def written():
            return int(re.search(r"Tokens written: (\d+)", readout.inner_text())[1])

        start.click()
        expect(readout).to_contain_text("Tokens written", **patient)
        expect(readout).not_to_contain_text(f"written: {written()}.", **patient)
        stop.click()
        expect(start).to_be_enabled(**patient)
        at_stop = written()
        page.wait_for_timeout(1000)
        assert 1 < at_stop == written() < 96
        assert "full length" not in readout.inner_text() and "␣upon" in figure.inner_text()
        assert not page.outside
