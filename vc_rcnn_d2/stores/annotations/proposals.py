"""Detectron2's precomputed proposals, in the file's order: its own loader sorts and drops."""

from pathlib import Path

from ...common.errors import MISSHAPEN, reading
from ...common.pickles import unpickle
from ..keys import key_of_id
from ..record import Record, as_boxes
from ..registry import Location, register_source
from ..store import Store

_XYXY, _XYWH = 0, 1  # Detectron2's BoxMode


class ProposalStore(Store):
    kind, damage = "Detectron2 proposals", MISSHAPEN

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with (
            reading(path, "Give a Detectron2 proposal file.", *MISSHAPEN),
            open(path, "rb") as file,
        ):
            content = unpickle(file)
            keys = [key_of_id(one) for one in content["indexes" if "indexes" in content else "ids"]]
            self._boxes = dict(zip(keys, content["boxes"], strict=True))
            self._mode = content.get("bbox_mode", _XYXY)
            if self._mode not in (_XYXY, _XYWH):
                raise ValueError("its bbox_mode is neither XYXY_ABS nor XYWH_ABS")
        for key in keys:
            self._add(key)

    def load(self, key: str, with_features: bool) -> Record:
        boxes = as_boxes(self._boxes[key]).copy()
        if self._mode == _XYWH and self.box_format is None:
            boxes[:, 2:] += boxes[:, :2]
        return Record(key, boxes)


@register_source("a proposal .pkl")
def _recognise(location: Location) -> Store | None:
    return ProposalStore(location.path) if location.is_file(".pkl", ".pickle") else None
