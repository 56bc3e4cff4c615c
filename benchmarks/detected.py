"""The shipped model on a detector's boxes: its classes, and a captioner beside two base features.

python -m benchmarks.detected [--images 800 300]

Finished work is kept in --output.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from torchvision.ops import box_iou

from vc_rcnn_d2 import FeatureExtractor, open_store
from vc_rcnn_d2.common.intervals import seed_table
from vc_rcnn_d2.downstream.captioning import Captioning, read_captions
from vc_rcnn_d2.downstream.comparison import Comparison
from vc_rcnn_d2.downstream.presets import PRESETS
from vc_rcnn_d2.extraction.job import Extraction
from vc_rcnn_d2.stores import Store
from vc_rcnn_d2.stores.keys import scattered
from vc_rcnn_d2.weights import SHIPPED

from .data import add_argument, located

MODEL, SAME_OBJECT = "updown-captioner", 0.5
BASES = {
    "trunk": ("timm/vit_small_patch14_dinov2.lvd142m", "timm_base_features.yaml"),
    "R-50": ("timm/resnet50.tv_in1k", "imagenet_R_50.yaml"),
}
# Each row's base features, and what the captioner sees.
ROWS = {
    "ImageNet R-50": ("R-50", "obj"),
    "trunk": ("trunk", "obj"),
    "shipped": ("trunk", "only-vc"),
    "trunk and shipped": ("trunk", "vc"),
}


def class_scores(labelled: Store, ours: Store, images: Path, keys: list[str]) -> str:
    """On the objects that the detector found: from its box for each, and from the labelled one."""
    extractor, total = FeatureExtractor.pretrained(), 0
    numbering = {name: place for place, name in enumerate(extractor.class_names)}
    truth, features = [], {"detected": [], "labelled": []}
    for key in keys:
        record, found = labelled[key], ours[key]
        classes = record.classes(numbering)
        overlap, nearest = box_iou(torch.tensor(record.boxes), torch.tensor(found.boxes)).max(1)
        kept = (overlap.numpy() >= SAME_OBJECT) & (classes >= 0)
        total += (classes >= 0).sum()
        truth.append(classes[kept])
        features["detected"].append(found.features[nearest.numpy()[kept]])
        features["labelled"].append(extractor(images / record.image_name, record.boxes[kept]))
    truth = np.concatenate(truth)
    lines = [f"The detector found {len(truth)} of {total} objects."]
    for name, rows in features.items():
        logits = extractor.model.roi_heads.self_predictor(torch.tensor(np.concatenate(rows)))
        right = logits.argmax(1).numpy() == truth
        by_class = np.mean([right[truth == one].mean() for one in np.unique(truth)])
        lines.append(f"On {name} boxes: top-1 {right.mean():.1%}, mean class {by_class:.1%}")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_argument(parser)
    parser.add_argument("--output", type=Path, default=Path("output/detected"))
    parser.add_argument("--images", type=int, nargs=2, default=[800, 300], metavar=("TRAIN", "VAL"))
    arguments = parser.parse_args()
    data, output = located(arguments.data, "coco-mini").absolute(), arguments.output.absolute()

    texts, pictures = [], output / "images"
    pictures.mkdir(parents=True, exist_ok=True)
    for split, count in zip(("train", "val"), arguments.images, strict=True):
        labelled = open_store(data / f"instances_{split}.json")
        captions = read_captions([data / f"captions_{split}.json"], [])
        texts.append({key: captions[key] for key in scattered(captions)[:count]})
        for name in map(labelled.names.get, texts[-1]):
            if not (pictures / name).exists():
                (pictures / name).symlink_to(data / "images" / name)

    Extraction(str(SHIPPED), [pictures], output / "ours").run()
    for name, (weights, config) in BASES.items():
        boxes = [output / "ours_boxes"]
        Extraction(weights, [pictures], output / name, boxes, config_file=Path(config)).run()
    ours = open_store(output / "ours")
    print(class_scores(labelled, ours, pictures, list(texts[1])), flush=True)

    task, runs = Captioning(*texts, PRESETS["small"][MODEL]), {}
    for row, (base, setting) in ROWS.items():
        stores = {"obj": open_store(output / base), "vc": ours}
        comparison = Comparison(task, MODEL, stores, output / f"captioner-{base}")
        runs[row] = [comparison.scores(setting, seed) for seed in range(3)]
    print(seed_table(runs, ["CIDEr-D"], "CIDEr-D", "trunk"))


if __name__ == "__main__":
    main()
