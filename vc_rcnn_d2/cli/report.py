"""`vc-rcnn report`."""

import argparse

from ..analysis.report import write_report
from ..common.errors import InputError
from ..common.files import read_json
from ..config import load_config
from ..training.run import DATA_FILES
from . import datasets
from .closing import suggest


def run(arguments: argparse.Namespace) -> None:
    folder = arguments.run
    if not (folder / "config.yaml").exists():
        raise InputError(f"{folder} holds no run. Give a training run's --output.")
    if (folder / DATA_FILES).exists():
        datasets.use_data_files(arguments, read_json(folder / DATA_FILES))
    registered = load_config(folder / "config.yaml").DATASETS
    training = datasets.training_set(arguments, registered.TRAIN)
    shown = [*datasets.validation_sets(arguments, registered.TEST), training][0]
    output = arguments.output or folder / "report.html"
    write_report(folder, training, shown, output)
    print(f"Wrote {output}. Open it in a browser.")
    suggest("extract", "--weights", folder, "--images", "PHOTOS", "--output", "features")
