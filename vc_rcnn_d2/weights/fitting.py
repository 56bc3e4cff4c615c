"""Putting weights into a model, strictly: what does not fit is an error, never a warning."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.modeling import GeneralizedRCNN, build_model
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ..common.errors import InputError, listing, reading
from ..common.files import StrPath
from ..config import load_config, override
from ..confounders.tables import Tables
from ..modeling import family_of
from .checkpoint import Description
from .fingerprints import feature_settings, fingerprint
from .migration import version_1_fingerprint
from .parts import EVERYTHING, FEATURE_PARTS
from .reading import read_weights
from .weights import Weights


def load_into(model: nn.Module, weights: Weights, parts: Sequence[str] = EVERYTHING) -> None:
    """Load every tensor whose key starts with one of `parts`; both sides must have just those."""
    needed, given = _within(model.state_dict(), parts), _within(weights.state, parts)
    misfits = [
        *(
            f"{key} is {tuple(given[key].shape)}, and the model needs {tuple(needed[key].shape)}"
            for key in needed
            if key in given and given[key].shape != needed[key].shape
        ),
        *(f"{key} is missing" for key in needed if key not in given),
        *(f"{key} has no place in the model" for key in given if key not in needed),
    ]
    if misfits:
        raise InputError(
            f"{weights.source} is for another architecture than the config's. Set the "
            "depth and the like in its MODEL section to match, or use other weights."
            f"{listing(misfits, 5)}"
        )
    for key, tensor in given.items():
        needed[key].copy_(tensor)


def _within(state: dict[str, Tensor], parts: Sequence[str]) -> dict[str, Tensor]:
    return {
        key: tensor
        for key, tensor in state.items()
        if key.startswith(tuple(parts)) and not key.endswith("num_batches_tracked")
    }


class _WithoutInitialisation(TorchFunctionMode):
    """Drawing random weights that are about to be replaced would take half a second."""

    def __torch_function__(self, func, types, args=(), kwargs=None):  # type: ignore[no-untyped-def]
        kwargs = kwargs or {}
        if func.__name__.endswith(("uniform_", "normal_")):
            return args[0] if args else kwargs["tensor"]
        return func(*args, **kwargs)


@dataclass
class TrainedModel:
    """A model in eval mode on the CPU. Only a VC R-CNN has a description and its predictors."""

    model: GeneralizedRCNN
    cfg: CfgNode
    description: Description | None
    tables: Tables | None = None

    def fingerprint(self) -> str:
        """A hash of all that decides a feature, whichever file it came in."""
        return fingerprint(
            feature_settings(self.cfg), _within(self.model.state_dict(), FEATURE_PARTS)
        )

    def old_fingerprint(self) -> str | None:
        return version_1_fingerprint(self.cfg, _within(self.model.state_dict(), FEATURE_PARTS))


def _is_bare_trunk(name: StrPath) -> bool:
    """A hub name or a folder, as against a checkpoint of the stock trainer."""
    return not Path(name).expanduser().is_file()


@torch.inference_mode(False)
def load_trained(name: StrPath, config_file: StrPath | None = None) -> TrainedModel:
    """A VC R-CNN from its checkpoint alone, or a Faster R-CNN's box features with its config."""
    given = None if config_file is None else load_config(config_file)
    if given is not None and (key := family_of(given).weights_key) and _is_bare_trunk(name):
        weights = Weights(str(name), {}, {key: str(name)})
    else:
        weights = read_weights(name)
    parts: Sequence[str] = EVERYTHING
    if weights.description is not None:
        if config_file is not None:
            raise InputError(
                f"{name} describes itself, so {config_file} would be ignored. Leave it out."
            )
        cfg = weights.description.to_config()
    elif given is not None:
        cfg, parts = given, FEATURE_PARTS
        if not cfg.MODEL.ROI_BOX_HEAD.NAME:
            raise InputError(
                f"{config_file} has no MODEL.ROI_BOX_HEAD, whose output the features would be. "
                "Give an FPN or DC5 Faster R-CNN, not a C4 model or a one-stage detector."
            )
        override(cfg, {"MODEL.ROI_HEADS.NAME": "VCROIHeads", "MODEL.VC.CONTEXT": "none"})
        override(cfg, weights.settings)
        override(cfg, family_of(cfg).settings(cfg))
    else:
        raise InputError(
            f"{name} does not describe a VC R-CNN. Give a model_final.pth from training, or add "
            "--config-file for the box features of a Detectron2 detector or a bare trunk."
        )
    cfg.MODEL.DEVICE = "cpu"
    cfg.MODEL.PROPOSAL_GENERATOR.NAME = "PrecomputedProposals"
    cfg.MODEL.VC.DICTIONARY = ""
    cfg.MODEL.BACKBONE.NAME = family_of(cfg).fast_builder or cfg.MODEL.BACKBONE.NAME
    remedy = "If its backbone is another project's, import that project first."
    with reading(f"The architecture of {name}", remedy, AssertionError), _WithoutInitialisation():
        model = build_model(cfg)
    load_into(model, weights, parts)
    return TrainedModel(model.eval(), cfg, weights.description, weights.tables)
