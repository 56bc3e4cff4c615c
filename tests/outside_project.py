"""One of each thing that another project can add, as docs/architecture.md describes."""

import numpy as np
import torch
from detectron2.layers import ShapeSpec
from detectron2.modeling import Backbone

from vc_rcnn_d2.modeling import Family, Objective, register_backbone, register_objective
from vc_rcnn_d2.stores import FileFormat, Record, Store, register_format, register_source


class Patches(Backbone):
    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Conv2d(3, 16, 8, stride=8)

    def forward(self, images):
        return {"patches": self.embed(images)}

    def output_shape(self):
        return {"patches": ShapeSpec(channels=16, stride=8)}


class PatchFamily(Family):
    trunk = "backbone.embed."

    def title(self, cfg):
        return "8 x 8 patches"

    def settings(self, cfg):
        pixels = {"MODEL.PIXEL_MEAN": [128.0] * 3, "MODEL.PIXEL_STD": [64.0] * 3}
        return pixels | {"INPUT.MIN_SIZE_TEST": 48, "MODEL.ROI_HEADS.IN_FEATURES": ["patches"]}


@register_backbone(PatchFamily())
def build_patches(cfg, input_shape):
    return Patches()


@register_objective("crowding")
class Crowding(Objective):
    """Predicts how many more boxes a region's image has than is usual."""

    def __init__(self, feature_dim, num_classes):
        super().__init__(feature_dim, num_classes)
        self.predict = torch.nn.Linear(feature_dim, 1)
        self.register_buffer("usual", torch.zeros(()))

    def prepare(self, data):
        self.usual.fill_(np.mean([len(rows) for _, rows in data.features()]))
        return {}

    def loss(self, x, labels):
        return self._error(self.predict(x), labels)

    def outputs(self, x):
        return {"crowding": self.predict(x)}

    def scores(self, outputs, labels, class_counts):
        return {"squared_error": float(self._error(outputs["crowding"], labels))}

    def _error(self, predicted, labels):
        counts = torch.tensor(labels.counts)
        return (predicted[:, 0] + self.usual - counts.repeat_interleave(counts)).square().mean()


class BoxList(Store):
    """Lines of: file name, class, x1, y1, x2, y2."""

    def __init__(self, path):
        super().__init__(path)
        self.rows = {}
        for name, *row in map(str.split, path.read_text().splitlines()):
            key = name.partition(".")[0]
            self.names[key] = name
            self.rows.setdefault(key, []).append(row)

    def load(self, key, with_features):
        rows = self.rows[key]
        return Record(key, [row[1:] for row in rows], labels=[row[0] for row in rows])


@register_source("a .boxes list")
def recognise(location):
    return BoxList(location.path) if location.is_file(".boxes") else None


class Archive(Store):
    def __init__(self, path):
        super().__init__(path)
        self.arrays = dict(np.load(path))
        self.names = dict.fromkeys(self.arrays)

    def load(self, key, with_features):
        return Record(key, features=self.arrays[key])


def write_archive(paths, records, count):
    with open(paths[0], "wb") as file:
        np.savez(file, **{record.key: record.features for record in records})


register_format(FileFormat(name="zip", suffixes=(".zip",), write=write_archive, open=Archive))
