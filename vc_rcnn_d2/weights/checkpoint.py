"""Our checkpoint: Detectron2's layout, plus all that is needed to rebuild the model."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from ..common.errors import MISSHAPEN, reading
from ..common.files import check_format_version
from ..common.tensors import save_tensors
from ..config import default_config
from ..confounders.tables import Tables

FORMAT_VERSION = 1
DESCRIPTION_KEY, TABLES = "vc_rcnn", "tables"


@dataclass
class Description:
    """Plain values only, so that loading runs no code and survives Detectron2's versions."""

    config: dict[str, Any]  # The MODEL and INPUT sections
    class_names: list[str]
    class_counts: list[int] = field(default_factory=list)  # Training boxes of each class
    trained_on: list[str] = field(default_factory=list)  # Image ids
    trained_on_contents: list[str] = field(default_factory=list)  # The hashes of those pictures

    @classmethod
    def of(cls, cfg: CfgNode, class_names: list[str], **rest: Any) -> "Description":
        config = json.loads(json.dumps({"MODEL": cfg.MODEL, "INPUT": cfg.INPUT}))
        # These name files and devices of the machine that trained.
        config["MODEL"] |= {"WEIGHTS": "", "DEVICE": "cpu"}
        config["MODEL"]["VC"] |= {"DICTIONARY": "", "PRIOR": ""}
        return cls(config, class_names, **rest)

    @classmethod
    def from_plain(cls, plain: dict[str, Any], source: object) -> "Description":
        with reading(f"The description in {source}", "Use an unedited checkpoint.", *MISSHAPEN):
            values = dict(plain)
            check_format_version(source, values.pop("format_version"), FORMAT_VERSION)
            return cls(**values)

    def to_plain(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, **asdict(self)}

    def to_config(self) -> CfgNode:
        """The config that builds this model again."""
        cfg = default_config()
        cfg.set_new_allowed(True)  # Another Detectron2 version or project may have had more keys.
        cfg.merge_from_other_cfg(CfgNode(self.config))
        return cfg


def portable_state(model: nn.Module) -> dict[str, Tensor]:
    state = model.state_dict()  # Changed in place, to keep the layer versions that it carries.
    for key, tensor in state.items():
        state[key] = tensor.cpu().contiguous()
    return state


def table_tensors(tables: Tables) -> dict[str, Tensor]:
    return {f"{TABLES}.{name}": torch.tensor(array) for name, array in tables._asdict().items()}


def take_tables(tensors: dict[str, Tensor]) -> Tables | None:
    """Removes from `tensors` what `table_tensors` gave."""
    keys = [f"{TABLES}.{name}" for name in Tables._fields]
    return (
        Tables(*(tensors.pop(key).numpy().copy() for key in keys)) if keys[0] in tensors else None
    )


def save_checkpoint(
    path: Path,
    model: nn.Module,
    description: Description,
    training_state: dict[str, Any] | None = None,
    tables: Tables | None = None,
) -> None:
    """Write a file that describes itself, so that `from_checkpoint` needs no config."""
    content = {"model": portable_state(model), DESCRIPTION_KEY: description.to_plain()}
    if tables is not None:
        content[TABLES] = table_tensors(tables)
    if training_state is not None:
        content["training"] = training_state
    save_tensors(path, content)
