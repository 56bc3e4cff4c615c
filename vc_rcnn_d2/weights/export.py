"""A trained model as one safetensors file, or as a folder for Hugging Face with a model card."""

import html
import json
import re
import shutil
import uuid
from pathlib import Path

import safetensors.torch

from ..common.errors import InputError
from ..common.files import UNFINISHED, write_bytes, write_json
from ..common.hub import HUB_CONFIG, HUB_WEIGHTS
from ..modeling import family_of
from .checkpoint import DESCRIPTION_KEY, Description, portable_state, table_tensors
from .fitting import TrainedModel
from .parts import REBUILDING

_CARD = """\
---
library_name: vc_rcnn_d2
pipeline_tag: image-feature-extraction
tags: [detectron2, region-features, vc-rcnn]
---

# VC R-CNN, {backbone}

Gives a {width}-wide feature for any box in an image, to append to detector features for captioning
and visual question answering. The method is that of Wang, Huang, Zhang and Sun, "Visual Commonsense
R-CNN", CVPR 2020.

```python
from vc_rcnn_d2 import FeatureExtractor

extractor = FeatureExtractor.from_checkpoint("OWNER/NAME")  # or this folder's path
features = extractor("photo.jpg", [[10, 20, 200, 180]])  # x1, y1, x2, y2 in pixels
```

| | |
|---|---|
| Context objective | {context} |
| Size at extraction | Short side {short_side}, long side at most {long_side} |
| Training images | {images} |
| Classes | {classes} |

`config.json` lists the training images' ids. Check them against your evaluation set: the model has
seen their labels.
"""


def check_unused(path: Path) -> None:
    if path.exists() and (path.is_file() or any(path.iterdir())):
        raise InputError(f"{path} exists and is not empty. Remove it, or give a new name.")


def export(trained: TrainedModel, path: Path) -> None:
    check_unused(path)
    assert trained.description is not None
    state = {k: v for k, v in portable_state(trained.model).items() if not k.startswith(REBUILDING)}
    state |= table_tensors(trained.tables) if trained.tables else {}
    plain = trained.description.to_plain()
    plain["config"]["MODEL"].get("VC", {}).pop("REBUILDING_WEIGHT", None)
    if path.suffix.lower() == ".safetensors":
        write_bytes(path, safetensors.torch.save(state, {DESCRIPTION_KEY: json.dumps(plain)}))
        return
    scratch = path.absolute().with_name(f".{uuid.uuid4().hex}{UNFINISHED}")
    try:
        write_json(scratch / HUB_CONFIG, {DESCRIPTION_KEY: plain})
        (scratch / HUB_WEIGHTS).write_bytes(safetensors.torch.save(state))
        (scratch / "README.md").write_text(_card(trained, trained.description), encoding="utf-8")
        scratch.replace(path)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _card(trained: TrainedModel, description: Description) -> str:
    cfg = trained.cfg
    names = ", ".join(" ".join(name.split()) for name in description.class_names)
    return _CARD.format(
        backbone=family_of(cfg).title(cfg),
        width=trained.model.roi_heads.feature_dim,
        context=cfg.MODEL.VC.CONTEXT,
        short_side=cfg.INPUT.MIN_SIZE_TEST,
        long_side=cfg.INPUT.MAX_SIZE_TEST,
        images=len(description.trained_on) or "not recorded",
        classes=re.sub(r"([\\`*_\[\]|])", r"\\\1", html.escape(names, quote=False)),
    )
