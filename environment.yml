# From the top of the checkout: conda env create -f environment.yml
name: llmviz
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pip
  - pip:
      - --editable .[test]  # pyproject.toml is the one list of packages
