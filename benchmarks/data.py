"""The folder of public data that the benchmarks read; docs/results.md lists its files."""

import argparse
import os
import sys
from pathlib import Path


def add_argument(parser: argparse.ArgumentParser) -> None:
    default = Path(os.environ.get("VC_RCNN_SHARED", "../shared"), "data")
    parser.add_argument("--data", type=Path, default=default, help=f"by default {default}")


def located(data: Path, name: str) -> Path:
    if not (data / name).exists():
        sys.exit(f"error: {data / name} does not exist. See docs/results.md#data for --data.")
    return data / name
