#!/usr/bin/env bash
# The GPU tests and benchmarks, on a host with torch, Detectron2 and this checkout.
# Usage: benchmarks/gpu.sh [--photos DIR]. The tables are printed as docs/performance.md has them.
set -euo pipefail
cd "$(dirname "$0")/.."
export PYTHONPATH="$PWD${PYTHONPATH:+:$PYTHONPATH}"
python -c "import sys, torch; sys.exit(None if torch.cuda.is_available() else 'error: torch sees no GPU.')"
python -m pytest -q -m gpu
python -m benchmarks.extraction "$@" --models shipped 101 --cases main
python -m benchmarks.training "$@" --models 101 --cases step
python -m benchmarks.feeding "$@"
