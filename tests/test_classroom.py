"""The commands for a class: export, pack and check."""

import hashlib
import json
import re
import shutil

import nbformat
import pytest

from llmviz.course.chapters import chapters
from llmviz.course.copying import copy_course
from llmviz.course.exporting import export_site
from llmviz.models.packing import write_pack
from tests.support.browser import browser_page
from tests.support.sweep import NOTEBOOKS


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return export_site(tmp_path_factory.mktemp("handouts é") / "site").parent


def test_the_site_has_every_chapter_with_its_stills_and_no_broken_link(site):
    index = (site / "index.html").read_text("utf-8")
    for path in chapters():
        page = (site / f"{path.stem}.html").read_text("utf-8")
        assert f'href="{path.stem}.html"' in index
        assert page.count("data:image/png") == path.read_text("utf-8").count("data:image/png")
    for path in site.iterdir():
        page = path.read_text("utf-8")
        assert "<script" not in page and "$$" not in page and "<code>\\" not in page
        for link in re.findall(r'(?:href|src)="(?!data:|#)([^"#]*)', page):
            assert (site / link).is_file(), (path.name, link)


def test_the_site_keeps_the_indents_of_the_engines_code(site):
    text = re.sub("<[^>]+>", "", (site / "08_attention.html").read_text("utf-8"))
    assert "        return (grouped @" in text


def test_the_site_opens_offline_and_prints(site, browser):
    with browser_page() as page:
        page.goto((site / "index.html").as_uri())
        assert page.locator("main a").count() == len(chapters())
        page.get_by_role("link", name="07 · Mixing").click()
        assert page.locator("math").first.bounding_box()["width"] > 0
        assert page.locator("img").first.evaluate("image => image.naturalWidth") > 300
        assert page.pdf().startswith(b"%PDF") and page.outside == []


def test_export_takes_an_edited_copy_and_spares_other_files(tmp_path, command):
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_markdown_cell("# Ours <b>")])
    nbformat.write(notebook, tmp_path / "01_ours.ipynb")
    for _ in range(2):
        assert command("export", tmp_path / "site", "--from", tmp_path)[0] == 0
    assert "Ours &lt;b&gt;" in (tmp_path / "site" / "index.html").read_text("utf-8")
    (tmp_path / "index.html").write_text("mine")
    assert "not from an export" in command("export", tmp_path, "--from", tmp_path)[2]
    assert (tmp_path / "index.html").read_text() == "mine"
    assert "holds no chapters" in command("export", tmp_path, "--from", tmp_path / "site")[2]


@pytest.fixture(scope="module")
def stick(tmp_path_factory):
    folder = tmp_path_factory.mktemp("USB stick é")
    write_pack(folder)
    yield folder
    shutil.rmtree(folder)


def test_a_pack_has_checksums_and_serves_with_no_network(stick, offline, monkeypatch, command):
    lines = (stick / "SHA256SUMS").read_text().splitlines()
    assert len(lines) == 3
    for digest, name in map(str.split, lines):
        assert hashlib.sha256((stick / name).read_bytes()).hexdigest() == digest
    monkeypatch.setenv("LLMVIZ_HOME", str(stick))
    status, said, _ = command("doctor")
    assert status == 0 and "3 files are whole" in said and "Paris" in said
    assert command("fetch")[0] == 0
    assert len(list(stick.iterdir())) == 4  # nothing was written


def test_damage_is_found_and_packing_again_mends_it(stick, command):
    sums = stick / "SHA256SUMS"
    sums.write_bytes(b"\xef\xbb\xbf" + sums.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert command("pack", stick, "--verify")[0] == 0
    with (stick / "gpt2-tokenizer.gguf").open("r+b") as file:
        file.write(b"x")
    assert "gpt2-tokenizer.gguf: it does not match" in command("pack", stick, "--verify")[2]
    assert command("pack", stick)[0] == 0
    assert "has no checksums" in command("pack", stick / "elsewhere", "--verify")[2]


def test_checking_a_class(tmp_path, command):
    copy_course(tmp_path)
    notebook = nbformat.read(tmp_path / "15_your_own_engine.ipynb", 4)
    notebook.cells += map(
        nbformat.v4.new_code_cell,
        [
            "%time x = 1\nprint('noise')\nONE = 1\ndef my_swiglu(gate, up):\n"
            "    print('noise')\n    return gate / (ONE + np.exp(-gate)) * up",
            "def my_rms_norm(x, weight, epsilon):\n    while True:\n        pass",
            "def my_rope(x, angles):\n    raise SystemExit",
            "def my_block(x, tools):\n    return x +",
            "def my_attention(q, k, v, mask):\n    return q[0]",
        ],
    )
    notebook.cells = [cell for cell in notebook.cells if '(x, tools):\n    "' not in cell.source]
    handed_in, broken = tmp_path / "student é.IPYNB", tmp_path / "cut.ipynb"
    handed_in.write_text(nbformat.writes(notebook), "utf-8-sig", newline="\r\n")
    broken.write_text('{"cells": [')
    status, printed, said = command("check", broken, handed_in, "--json", "--timeout", 3)
    marks = {mark["exercise"]: mark for mark in map(json.loads, printed.splitlines())}
    assert status == 1 and "cut.ipynb is not a Jupyter notebook" in said and len(marks) == 7
    assert marks["my_swiglu"]["status"] == "passed" and marks["my_sample"]["status"] == "unsolved"
    for name, cause in {
        "my_rms_norm": "ran out of time",
        "my_rope": "ended the process",
        "my_block": "SyntaxError",
        "my_attention": "Wrong shape",
    }.items():
        assert marks[name]["status"] == "failed" and cause in marks[name]["message"]


def test_solutions_get_full_marks(command):
    status, printed, _ = command("check", NOTEBOOKS / "solutions" / "chapter_00.py")
    assert status == 0 and "2 of 2 passed" in printed
