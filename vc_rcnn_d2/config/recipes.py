"""Loading a YAML recipe, with its schedule scaled to the batch size."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from detectron2.config import CfgNode
from detectron2.utils.file_io import PathManager
from iopath.common.file_io import g_pathmgr

from ..common.choices import RECIPES
from ..common.devices import default_device
from ..common.errors import MISSHAPEN, InputError, nearest, reading
from ..common.files import StrPath
from .keys import default_config

logger = logging.getLogger(__name__)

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
    cfg = default_config()
    cfg.MODEL.DEVICE = default_device()  # So that a "cuda" is always the user's own.
    silence_iopath()
    if len(options) % 2:
        raise InputError(f"Options must be KEY VALUE pairs, and {options[-1]} has no value.")
    sources = [
        *_chain(_located(Path(config_file))),
        ("The command line", dict(zip(options[::2], options[1::2], strict=True))),
    ]
    for source, layer in sources:
        _merge(cfg, layer, source)
    layers = [layer for _, layer in sources]
    lengths = [layer for layer in layers if {"SOLVER.EPOCHS", "SOLVER.MAX_ITER"} & layer.keys()]
    if lengths and "SOLVER.EPOCHS" not in lengths[-1]:
        cfg.SOLVER.EPOCHS = 0
    floors = [one for one in layers if {"SOLVER.EPOCHS", "SOLVER.FEWEST_STEPS"} & one.keys()]
    if floors and "SOLVER.FEWEST_STEPS" not in floors[-1]:
        cfg.SOLVER.FEWEST_STEPS = 0
    _scale_to_batch(cfg, layers)
    return cfg


def _located(path: Path, below: Path | None = None) -> Path:
    """The file, or else the shipped recipe of that name. A file `below` it is not its own base."""
    whole = below.parent / path if below else path
    if whole.is_file() and not (below and whole.samefile(below)):
        return whole
    shipped = {one.stem: one for one in RECIPES.glob("*.yaml")}
    if path.parent.name in ("", "configs") and path.name.removesuffix(".yaml") in shipped:
        return shipped[path.name.removesuffix(".yaml")]
    guess = nearest(path.name, (one.name for one in shipped.values()))
    raise InputError(f"{whole} is no file and no shipped recipe; see `vc-rcnn recipes`.{guess}")


def _chain(path: Path) -> list[tuple[str, dict[str, Any]]]:
    """What each file in a chain of _BASE_ files sets itself, from the base onwards."""
    remedy = "Give a Detectron2 YAML config that holds plain values and known keys."
    with reading(path, remedy, *MISSHAPEN, RecursionError):
        content = yaml.safe_load(path.read_bytes())
        base = content.pop("_BASE_", None)
        earlier = _chain(_located(Path(base).expanduser(), path)) if base else []
        return [*earlier, (str(path), dict(dotted(content)))]


def dotted(tree: Mapping[str, Any], start: str = "") -> Iterator[tuple[str, Any]]:
    """Each leaf of a config, with its name as the command line has it."""
    for name, value in tree.items():
        if isinstance(value, Mapping):
            yield from dotted(value, f"{start}{name}.")
        else:
            yield f"{start}{name}", value


def _merge(cfg: CfgNode, layer: Mapping[str, Any], source: str) -> None:
    known = dict(dotted(cfg))
    for key, value in layer.items():
        if key not in known:
            # The right name in the wrong group is nearer than any misspelling.
            ends = [one for one in known if one.endswith(f".{key.rpartition('.')[2].upper()}")]
            guess = nearest(key, ends) or nearest("".join(ends[:1]) or key, known)
            raise InputError(f"{source} sets {key}, which is no key of the config.{guess}")
        try:
            cfg.merge_from_list([key, _typed_as(known[key], value)])
        except (AssertionError, TypeError, ValueError) as error:
            raise InputError(
                f"{source} sets {key} to {value}. Give a value of the same kind as {known[key]!r}."
            ) from error


def _typed_as(present: object, value: Any) -> Any:
    """yacs would refuse 3 where it expects 3.0, true for True, and 2024 as a folder's name."""
    if isinstance(present, float):
        return float(value)
    if isinstance(present, bool) and isinstance(value, str):
        return value.capitalize()
    is_number = isinstance(present, str) and str(value).replace(".", "", 1).isdigit()
    return repr(str(value)) if is_number else value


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
