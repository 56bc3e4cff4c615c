"""`vc-rcnn predict`."""

import argparse
import json
import sys
import textwrap

import numpy as np

from ..common.errors import InputError
from ..common.files import write_bytes
from ..common.intervals import table
from ..confounders.tables import LIMITS
from ..data.images import load_image
from ..extraction import FeatureExtractor
from ..extraction.detections import Detections
from ..extraction.detectors import load_detector
from ..extraction.prediction import NO_TABLES, Prediction
from ..weights import SHIPPED
from .closing import suggest
from .parser import refuse_idle

_MOST_BOXES, _LIKELY = 5, 0.7


def run(arguments: argparse.Namespace) -> None:
    if arguments.draw and (
        arguments.draw.suffix.lower() != ".png"
        or arguments.draw.resolve() == arguments.photo.resolve()
    ):
        raise InputError("--draw needs a name that ends in .png, and is not the photograph's.")
    extractor = FeatureExtractor.from_checkpoint(arguments.weights or SHIPPED, arguments.precision)
    image = load_image(arguments.photo, use_exif=extractor.preparation.use_exif)
    if arguments.box:
        refuse_idle(arguments, "detector_config", because="with --box")
        boxes = np.array(arguments.box, np.float32)
    else:
        detector = load_detector(arguments.detector, arguments.detector_config, extractor.device)
        detector.dtype = extractor.dtype
        boxes = _varied(detector(image).confident(_LIKELY), image.size)
    answer = extractor.predict(image, boxes)
    print(json.dumps(_plain(boxes, answer)) if arguments.json else _text(boxes, answer))
    print(textwrap.fill(LIMITS if answer.tables else NO_TABLES, 100), file=sys.stderr)
    if arguments.draw:
        from ..analysis.drawing import draw_prediction  # matplotlib is slow to import.
        from ..common.figures import png

        write_bytes(arguments.draw, png(draw_prediction(image, boxes, answer)))
        print(f"Wrote {arguments.draw}", file=sys.stderr)
    weights = ["--weights", arguments.weights] if arguments.weights else []
    where = "--images", arguments.photo.parent, "--output", "features"
    suggest("extract", *weights, *where, file=sys.stderr)


def _varied(found: Detections, size: tuple[int, int]) -> np.ndarray:
    """A few boxes, large ones first, and one of each class before any second."""
    if not len(found.boxes):
        print(
            "The detector is sure of no object, so the box is the whole picture.", file=sys.stderr
        )
        return np.array([[0, 0, *size]], np.float32)
    by_area = (found.boxes[:, 2:] - found.boxes[:, :2]).prod(1).argsort(descending=True)
    labels = found.labels[by_area]
    earlier = (labels[:, None] == labels).tril().sum(1)
    return found.boxes[by_area[earlier.argsort(stable=True)][:_MOST_BOXES]].round().numpy()


def _plain(boxes: np.ndarray, answer: Prediction) -> dict[str, object]:
    arrays = {"boxes": boxes, "classes": answer.classes}
    if tables := answer.tables:
        arrays |= {"observed": answer.observed, "intervened": answer.intervened}
        arrays |= {
            "base_rates": tables.base_rates,
            "support": tables.together[answer.classes.argmax(1)],
        }
    return {"class_names": answer.class_names} | {
        name: one.tolist() for name, one in arrays.items()
    }


def _text(boxes: np.ndarray, answer: Prediction) -> str:
    paragraphs, listed = [], answer.one_of_each_class()
    for box, (corners, chances) in enumerate(zip(boxes, answer.classes, strict=True)):
        likeliest = [
            at for at in np.argsort(-chances)[:3] if chances[at] >= min(0.05, chances.max())
        ]
        guesses = ", ".join(f"{answer.class_names[at]} {chances[at]:.0%}" for at in likeliest)
        paragraphs.append(f"Box {box + 1} ({', '.join(f'{one:g}' for one in corners)}): {guesses}")
        kinds = ("intervened", "observed") if answer.tables and box in listed else ()
        companions = {one for kind in kinds for one in answer.companions(box, kind, 4)}
        rows = [
            {
                "class": one.name,
                "usually": f"{one.base_rate:.1%}",
                "seen with it": f"{one.observed:.1%} (×{one.lift('observed'):.1f})",
                "after adjusting": f"{one.intervened:.1%} (×{one.lift('intervened'):.1f})",
                "images with both": str(one.support),
            }
            for one in sorted(companions, key=lambda one: -one.lift("intervened"))
        ]
        paragraphs += [table(rows)] if rows else []
    return "\n\n".join(paragraphs) + "\n"
