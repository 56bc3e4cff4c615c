"""The flags that name a model or a detector."""

import argparse
from pathlib import Path

from ..extraction.detectors import DEFAULT_DETECTOR
from ..weights import SHIPPED


def add_weights(parser: argparse.ArgumentParser) -> None:
    about = "a checkpoint, an export or a Hugging Face name; by default the shipped model"
    parser.add_argument("--weights", default=str(SHIPPED), help=about)


def add_detector(parser: argparse.ArgumentParser, choice: argparse._ActionsContainer) -> None:
    """`choice` holds the other ways of getting boxes."""
    about = f"a Hugging Face detector, or a Detectron2 one's weights; default {DEFAULT_DETECTOR}"
    choice.add_argument("--detector", default=DEFAULT_DETECTOR, help=about)
    parser.add_argument(
        "--detector-config", type=Path, metavar="YAML", help="a Detectron2 detector's config"
    )
