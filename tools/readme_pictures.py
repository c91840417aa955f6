"""Make the README's screenshot and animation, in real JupyterLab.

Usage: python -m tools.readme_pictures
"""

from pathlib import Path

import numpy as np

from tests.support.browser import Lab, jupyterlab
from tools.screenshots import photograph, settle

DOCS = Path(__file__).resolve().parent.parent / "docs"


def screenshot(lab: Lab) -> None:
    lab.open("08_attention.ipynb")
    lab.run_all()
    figure = lab.figure("looking_back")
    figure.evaluate("figure => figure.scrollIntoView({block: 'end'})")
    settle(lab.page, figure)
    lab.page.screenshot(path=DOCS / "lab.png")


def animation(lab: Lab) -> None:
    """Drag γ with the mouse, to each end and back, with a frame at every step."""
    lab.open("07_mixing.ipynb")
    lab.run_all()
    figure, mouse, frames = lab.figure("fading"), lab.page.mouse, []
    track = figure.locator(".noUi-target").first.bounding_box()
    figure.get_by_role("slider").first.hover()
    mouse.down()
    for step in np.r_[14:24:2, 24:0:-2, 0:14:2]:
        mouse.move(track["x"] + track["width"] * step / 24, track["y"])
        settle(lab.page, figure)
        frames.append(photograph(figure).convert("RGB"))
    mouse.up()
    frames[0].save(DOCS / "slider.gif", append_images=frames[1:], duration=220, loop=0)


if __name__ == "__main__":
    with jupyterlab(height=860) as lab:
        screenshot(lab)
        animation(lab)
