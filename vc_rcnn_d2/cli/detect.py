"""`vc-rcnn detect`."""

import argparse
from pathlib import Path

from ..common.devices import available_device
from ..common.errors import InputError, listing
from ..data.matching import ImageFolders
from ..extraction.detectors import load_detector
from ..extraction.labelling import label_images
from ..extraction.pictures import ImageList
from ..kernels.precision import DTYPES, resolve_precision
from .closing import suggest


def run(arguments: argparse.Namespace) -> None:
    output = arguments.output.absolute()
    if output.suffix.lower() != ".json":
        raise InputError("--output is a COCO file. Give a name that ends in .json.")
    images = ImageList(ImageFolders(arguments.images))
    detector = load_detector(arguments.detector, arguments.detector_config, available_device(None))
    title = Path(arguments.detector).name
    precision = resolve_precision(arguments.precision, detector.device, tuple(DTYPES))
    failures = label_images(images, detector, title, arguments.score_threshold, precision, output)
    print(f"Wrote {output}: {len(images) - len(failures)} model-labelled image(s).")
    if failures:
        causes = [f"image {key}: {cause}" for key, cause in failures.items()]
        raise InputError(
            f"{len(causes)} image(s) are left out. Run it again to retry them.{listing(causes)}"
        )
    suggest("inspect", output, "--images", *arguments.images)
