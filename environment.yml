# micromamba create -f environment.yml
# conda drops the sel(...) lines, and with them the software WebGPU adapter.
name: workbench
channels:
  - conda-forge
dependencies:
  - python>=3.11
  - pip
  - sel(linux): mesa-lavapipe
  - sel(linux): libvulkan-loader
  - pip:
      - -e .
