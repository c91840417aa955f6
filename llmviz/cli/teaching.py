"""The commands for a class: lecture, export, pack and check."""

import json
import os
import sys
from pathlib import Path

import click

from llmviz import LlmvizError
from llmviz.cli.options import say
from llmviz.cli.setting_up import LARGE_UPLOADS, PASS_ON, fetch_if_possible, serve
from llmviz.models.packing import verify_pack, write_pack
from llmviz.text import byte_size, printable

FOLDER = click.Path(file_okay=False, path_type=Path)


@click.command(context_settings=PASS_ON)
@click.argument("chapter")
@click.argument("arguments", metavar="[VOILA OPTIONS]", nargs=-1, type=click.UNPROCESSED)
def lecture(chapter: str, arguments: tuple[str, ...]) -> None:
    """Present a chapter as slides, with live controls and no code.

    CHAPTER is a number, or the path of your own copy. Options such as --theme=dark, --no-browser
    and --port go to Voilà.
    """
    from llmviz.course.chapters import TEMPLATES, find_chapter, read_notebook

    path = find_chapter(chapter)
    read_notebook(path)
    fetch_if_possible()
    places = os.pathsep.join(filter(None, [str(TEMPLATES), os.environ.get("JUPYTER_PATH")]))
    options = [str(path), "--template=llmviz-lecture", "--show_tracebacks=True"]
    options += [f"--Voila.{LARGE_UPLOADS}", *arguments]
    serve("voila", options, path.parent, os.environ | {"JUPYTER_PATH": places})


@click.command()
@click.argument("folder", metavar="DIR", type=FOLDER)
@click.option("--from", "source", type=FOLDER, help="Your copy of the course, not the original.")
def export(folder: Path, source: Path | None) -> None:
    """Write the course to DIR as web pages, which open offline and print well."""
    from llmviz.course.exporting import export_site

    say(f"Open {export_site(folder.expanduser().resolve(), source)}")


@click.command()
@click.argument("folder", metavar="DIR", type=FOLDER)
@click.argument("sources", metavar="[MODEL]...", nargs=-1)
@click.option("--verify", is_flag=True, help="Write nothing; only check DIR's checksums.")
def pack(folder: Path, sources: tuple[str, ...], verify: bool) -> None:
    """Copy the course's models, and any others named, to DIR for use with no network."""
    folder = folder.expanduser().resolve()
    if not verify:
        write_pack(folder, sources)
    for path in verify_pack(folder):
        say(f"ok  {byte_size(path.stat().st_size):>8}  {path.relative_to(folder)}")
    say(f"To use them, set LLMVIZ_HOME to {folder}")


@click.command()
@click.argument(
    "files", metavar="FILE...", nargs=-1, required=True, type=click.Path(path_type=Path)
)
@click.option("--timeout", default=20.0, type=click.FloatRange(0.1, 3600), help="Seconds for each.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object for each exercise.")
def check(files: tuple[Path, ...], timeout: float, as_json: bool) -> None:
    """Check the exercises in some notebooks or .py files. This runs the code in them.

    The status is 0 only if every exercise passes.
    """
    from llmviz.course.marking import mark

    all_passed = True
    for path in files:
        try:
            marks = mark(path, timeout)
        except LlmvizError as error:  # one bad file must not stop a whole class's marking
            click.echo(f"Error: {printable(str(error))}", err=True)
            all_passed = False
            continue
        passed = sum(each.status == "passed" for each in marks)
        all_passed &= passed == len(marks)
        if not as_json:
            say(f"{path}: {passed} of {len(marks)} passed")
        for each in marks:
            if as_json:
                print(json.dumps({"file": str(path), **each._asdict()}))
            else:
                say(f"  {each.status:<10}{each.exercise:<22}{' '.join(each.message.split())}")
    sys.exit(0 if all_passed else 1)


COMMANDS = [lecture, export, pack, check]
