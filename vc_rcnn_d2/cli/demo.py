"""`vc-rcnn demo`."""

import argparse

from ..analysis.demo import run_demo
from . import options
from .closing import suggest


def run(arguments: argparse.Namespace) -> None:
    options.refuse_config_keys(arguments, "OUTPUT_DIR")
    print(run_demo(arguments.output, arguments.scenes, arguments.opts))
    suggest("predict", "PHOTO.jpg", "--draw", "out.png")
