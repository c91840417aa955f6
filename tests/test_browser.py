"""`llmviz lab` in a real browser."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import free_port, jupyterlab

pytestmark = pytest.mark.usefixtures("browser")
expect.set_options(timeout=60_000)


def test_chapter_00_runs_and_answers_its_controls(model):
    with jupyterlab() as lab:
        lab.open()
        expect(lab.page.locator(".jp-Notebook")).to_contain_text("␣Paris leads")  # the still
        lab.run_all()
        assert lab.page.locator("[data-mime-type='application/vnd.jupyter.stderr']").count() == 0

        figure = lab.figure("next_token")
        figure.get_by_role("button", name="␣Paris").click()
        expect(figure.get_by_role("textbox")).to_have_value("The capital of France is Paris")
        expect(figure.get_by_role("status")).not_to_contain_text("Paris")
        figure.get_by_role("textbox").fill("<script>$x$")
        figure.get_by_role("textbox").press("Enter")
        expect(figure.locator(".mathjax_ignore", has_text="The prompt")).to_contain_text("script")
        assert figure.locator("script, mjx-container").count() == 0

        figure = lab.figure("the_map")
        figure.get_by_role("slider").press("ArrowRight")
        expect(figure.get_by_role("status")).to_contain_text("first 12 of 576 columns")
        assert lab.page.outside == []


def test_it_opens_offline_with_no_model(tmp_path):
    env = {"LLMVIZ_HOME": str(tmp_path), "HF_ENDPOINT": f"http://127.0.0.1:{free_port()}"}
    with jupyterlab(env) as lab:
        lab.open()
        lab.run_all()
        expect(lab.figure("set_up")).to_contain_text("llmviz fetch")
        expect(lab.figure("the_loop")).to_contain_text("llmviz fetch")
