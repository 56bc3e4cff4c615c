"""Labelling pictures with a detector, as a COCO file. It resumes as an extraction does."""

import json
import shutil
from pathlib import Path

import numpy as np

from ..common.errors import InputError
from ..common.files import write_text
from ..data.images import image_size
from ..stores.keys import id_of_key
from .detectors import Detector
from .finding import Finder
from .pictures import ImageList


def label_images(
    images: ImageList, detector: Detector, title: str, threshold: float, precision: str, path: Path
) -> dict[str, str]:
    """Returns each failure's cause. Until there is none, detections are kept beside `path`."""
    kept = path.with_name(f".{path.name}.detections")
    if path.exists() and not kept.exists():
        raise InputError(f"{path} exists, so it will not be touched. Give another --output.")

    finder = Finder(detector, lambda found: np.column_stack(found.confident(threshold)), images)
    with finder.begin(kept, {"threshold": threshold}, precision):
        finder.do_now(images.names)
        failures = finder.job.finish().failures
    rows = {key: np.load(kept / f"{key}.npy") for key in images.names if key not in failures}
    about = f"Model-labelled by {title}, at a score of {threshold} or more."
    write_text(path, json.dumps({"info": {"description": about}} | _coco(images, rows, detector)))
    if not failures:
        shutil.rmtree(kept)
    return failures


def _coco(images: ImageList, rows: dict[str, np.ndarray], detector: Detector) -> dict[str, object]:
    listed: list[dict[str, object]] = []
    annotations: list[dict[str, object]] = []
    for key, own in rows.items():
        width, height = image_size(images.paths[key])
        listed.append(
            {"id": id_of_key(key), "file_name": images.names[key], "width": width, "height": height}
        )
        for x1, y1, x2, y2, score, label in own.tolist():
            box = [round(side, 2) for side in (x1, y1, x2 - x1, y2 - y1)]
            names = {
                "id": len(annotations) + 1,
                "image_id": id_of_key(key),
                "category_id": int(label),
            }
            annotations.append(
                names
                | {
                    "bbox": box,
                    "area": round(box[2] * box[3], 2),
                    "iscrowd": 0,
                    "score": round(score, 4),
                }
            )
    # A detector's list also has names for ids that it was never taught.
    used = sorted({int(label) for own in rows.values() for label in own[:, 5]})
    categories = [{"id": label, "name": detector.class_names[label]} for label in used]
    return {"images": listed, "annotations": annotations, "categories": categories}
