#!/usr/bin/env bash
# The GPU tests and benchmarks, on a host with torch, Detectron2 and this checkout.
# Usage: benchmarks/gpu.sh [DATA], where DATA is as for --data.
set -euo pipefail
cd "$(dirname "$0")/.."
export PYTHONPATH="$PWD${PYTHONPATH:+:$PYTHONPATH}"
options=(--data "${1:-../shared/data}" --models 101)
python -m pytest -q tests/test_fast_paths.py tests/test_images.py tests/test_training.py \
    -k "test_images or cuda or (gpu and not cpu) or nccl"
python -m benchmarks.extraction "${options[@]}" --cases main
python -m benchmarks.training "${options[@]}" --cases step
