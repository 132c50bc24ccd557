# conda env create -f environment.yml && conda activate ablatex
name: ablatex
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11,<3.14
  - jupyterlab>=4.2
  - ipywidgets>=8.1
  - pandas>=2.2
  - scipy>=1.13
  - matplotlib-base>=3.9
  - seaborn-base>=0.13
  - pip
  - pip:
      # conda-forge's builds of these lag behind what ablatex needs.
      - papermill>=2.7
      - wandb>=0.32
      - datasets>=4
      - -e .
