# What ./run installs. It picks Detectron2's CUDA build where there is a driver, else the CPU build.
name: vc_rcnn_d2
channels:
  - conda-forge
dependencies:
  - python 3.12.*
  - detectron2 0.6.*
  - libopencv * headless*
  - py-opencv
  - h5py
  - huggingface_hub
  - jinja2
  - safetensors
  - scipy
  - tqdm
  - pip
  # ./run test
  - hypothesis
  - mypy
  - pytest
  - ruff
  - pip:
      - import-linter
      - pycocoevalcap # the "downstream" extra, for its tests
