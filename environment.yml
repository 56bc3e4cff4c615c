# What the project needs. ./run installs the versions of environment.lock.yml where they fit.
name: vc_rcnn_d2
channels:
  - conda-forge
dependencies:
  - python 3.12.*
  - pytorch >=2.8,<2.15
  - detectron2 0.6.*
  - libopencv * headless*
  - py-opencv
  - h5py
  - iopath
  - matplotlib-base
  - numpy
  - pillow >=11
  - pyyaml
  - jinja2
  - safetensors
  - scipy
  - tqdm
  - pip
  # ./run test
  - hypothesis
  - mypy
  - pytest
  - pytest-xdist
  - ruff
  - pip:
      - huggingface_hub
      - lmdb
      - onnxruntime
      - onnxscript>=0.7.2
      - pi-heif
      - pillow-avif-plugin # conda-forge's Pillow reads no AVIF.
      - pyarrow>=15
      - timm>=1.0.15
      - transformers>=5
      - import-linter
      - pycocoevalcap # the "downstream" extra, for its tests
