"""Loading a YAML recipe, with its schedule scaled to the batch size."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from typing import Any

import yaml
from detectron2.config import CfgNode
from detectron2.utils.file_io import PathManager
from iopath.common.file_io import g_pathmgr

from ..common.devices import default_device
from ..common.errors import MISSHAPEN, InputError, reading
from ..common.files import StrPath
from .keys import default_config

logger = logging.getLogger(__name__)

RECIPES = Path(__file__).parent.with_name("configs")
_BATCH = "SOLVER.IMS_PER_BATCH"
_COUNTED_IN_STEPS = (
    "SOLVER.MAX_ITER",
    "SOLVER.STEPS",
    "SOLVER.WARMUP_ITERS",
    "SOLVER.CHECKPOINT_PERIOD",
    "TEST.EVAL_PERIOD",
)


def load_config(config_file: StrPath, options: Sequence[Any] = ()) -> CfgNode:
    """Read a YAML file, or a shipped recipe by its name, and apply KEY VALUE options."""
    path = Path(config_file)
    is_shipped = path.parent.name in ("", "configs") and (RECIPES / path.name).is_file()
    if is_shipped and not path.exists():
        path = RECIPES / path.name
    cfg = default_config()
    cfg.MODEL.DEVICE = default_device()  # So that a "cuda" is always the user's own.
    silence_iopath()
    remedy = "Give a Detectron2 YAML config that holds plain values and known keys."
    with reading(path, remedy, *MISSHAPEN, AssertionError, RecursionError):
        cfg.merge_from_file(str(path), allow_unsafe=False)
        layers = _layers(path)
    try:
        cfg.merge_from_list(_with_floats(cfg, options))
    except (AssertionError, ValueError) as error:
        raise InputError(f"Options must be KEY VALUE pairs of the config: {error}") from error
    layers.append(dict(zip(options[::2], options[1::2], strict=True)))
    lengths = [layer for layer in layers if {"SOLVER.EPOCHS", "SOLVER.MAX_ITER"} & layer.keys()]
    if lengths and "SOLVER.EPOCHS" not in lengths[-1]:
        cfg.SOLVER.EPOCHS = 0
    _scale_to_batch(cfg, layers)
    return cfg


def _with_floats(cfg: CfgNode, options: Sequence[Any]) -> list[Any]:
    """yacs would refuse 3 where it expects 3.0."""
    typed = list(options)
    for place, (key, value) in enumerate(zip(options[::2], options[1::2], strict=False)):
        with suppress(AttributeError, TypeError, ValueError):
            if isinstance(attrgetter(key)(cfg), float):
                typed[2 * place + 1] = float(value)
    return typed


def _layers(path: Path) -> list[dict[str, Any]]:
    """What each file in a chain of _BASE_ files sets itself, from the base onwards."""
    content = yaml.safe_load(path.read_bytes())
    base = content.get("_BASE_")
    own = {
        f"{group}.{key}": value
        for group in ("SOLVER", "TEST")
        for key, value in content.get(group, {}).items()
    }
    return [*(_layers(path.parent / Path(base).expanduser()) if base else []), own]


def _scale_to_batch(cfg: CfgNode, layers: list[dict[str, Any]]) -> None:
    """Rescale each value that was written for another batch size than the final one.

    A value set beside or after the last batch size is thus left alone, as is a dumped config.
    """
    if cfg.SOLVER.IMS_PER_BATCH < 1:
        raise InputError(f"{_BATCH} must be at least 1.")
    written_for: dict[str, int] = {}
    batch = None
    for layer in layers:
        batch = layer.get(_BATCH, batch)
        if batch is not None:
            written_for |= dict.fromkeys(layer, int(batch))

    for name in ("SOLVER.BASE_LR", *_COUNTED_IN_STEPS):
        growth = cfg.SOLVER.IMS_PER_BATCH / written_for.get(name, cfg.SOLVER.IMS_PER_BATCH)
        group, key = name.split(".")
        old = cfg[group][key]
        if growth == 1 or not old:
            continue
        if key == "BASE_LR":
            # Adam normalises its steps, so its rate goes with the root of the batch size.
            cfg[group][key] = old * growth ** (0.5 if cfg.SOLVER.OPTIMIZER == "adamw" else 1)
        elif key == "STEPS":
            cfg[group][key] = tuple(round(step / growth) for step in old)
        else:
            cfg[group][key] = max(1, round(old / growth))
        logger.info(f"Scaled {name} from {old} to {cfg[group][key]} for the new batch size.")


def silence_iopath() -> None:
    """conda-forge's iopath prints a traceback on first use, from a logger that has no backend."""
    for manager in (PathManager, g_pathmgr):
        if hasattr(manager, "set_logging"):
            manager.set_logging(False)
