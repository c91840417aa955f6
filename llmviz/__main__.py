"""`python -m llmviz` is the `llmviz` command."""

from llmviz.cli import main

main()
