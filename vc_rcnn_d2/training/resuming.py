"""What a run takes over from its last checkpoint, and what it must share with it."""

import hashlib
from operator import attrgetter
from typing import Any

from ..common.errors import InputError, listing
from ..data.datasets import Dataset
from ..stores.provenance import checksum
from .run import Run

# Rates and lengths may change.
_FIXED_KEYS = (
    "SEED",
    "SOLVER.IMS_PER_BATCH",
    "SOLVER.OPTIMIZER",
    "MODEL.BACKBONE.FREEZE_AT",
    "MODEL.VC.NCC.ENABLED",
    "MODEL.TIMM.TUNE_FROM",
    "INPUT.VIEWS",
)


def saved_state(run: Run) -> dict[str, Any]:
    """Empty, unless the run is resumed."""
    if not (run.resumed and run.weights):
        return {}
    if run.weights.training_state is None:
        raise InputError(
            f"{run.weights.source} holds no training state to resume. Give it as --weights, "
            "with another --output."
        )
    return run.weights.training_state


def checked_identity(run: Run, dataset: Dataset, saved: dict[str, Any]) -> dict[str, Any]:
    cfg = run.cfg
    labels = hashlib.sha256(repr(dataset.class_names).encode())
    for image in dataset.images:
        labels.update(image.key.encode() + image.boxes.tobytes() + image.classes.tobytes())
    identity = {key: attrgetter(key)(cfg) for key in _FIXED_KEYS}
    identity["training data"] = labels.hexdigest()[:16]
    identity["the tables' labels"] = checksum(run.tables.together) if run.tables else None

    before = saved.get("identity", identity)
    if changed := [f"{key} was {was}" for key, was in before.items() if identity[key] != was]:
        raise InputError(
            f"The run in {cfg.OUTPUT_DIR} cannot be resumed with other settings. Restore them, or "
            f"fine-tune from its checkpoint with another --output.{listing(changed)}"
        )
    return identity
