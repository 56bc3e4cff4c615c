"""Any timm model as a one-level backbone, frozen or tuned from a given block up."""

import copy
from collections import defaultdict
from pathlib import Path
from typing import Any, Self

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import Backbone
from torch import Tensor

from ...common.errors import InputError
from ...kernels.transformer import on_onednn
from .family import Family, Quantiser, register_backbone
from .linear_int8 import LinearQuantiser
from .timm_models import as_maps, pretrained

LEVEL = "trunk"


class TimmTrunk(Backbone):
    """Its state dict holds only what it learns: the rest comes with the model's name."""

    def __init__(self, name: str, tune_from: int = -1, sha256: str = "") -> None:
        super().__init__()
        source = pretrained(name)
        if sha256 not in ("", source.sha256):
            raise InputError(
                f"{name} is not the trunk that these heads were trained on: its hash starts with "
                f"{source.sha256[:12]}, not {sha256[:12]}. Fetch the earlier revision, and point "
                "VC_RCNN_MODELS to it."
            )
        self.model = copy.deepcopy(source.model)
        self.stride, self.channels = source.stride, source.channels
        self.may_be_padded = True
        self.next_sizes: list[tuple[int, int]] | None = None  # Finding them would wait for a GPU.
        self._learned = self._parameters_from(tune_from) if tune_from >= 0 else set()
        for key, parameter in self.model.named_parameters():
            parameter.requires_grad_(key in self._learned)
        self.register_load_state_dict_post_hook(TimmTrunk._expect_no_frozen_keys)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        """(B, 3, H, W) to (B, C, H / stride, W / stride). Each image is run without its padding."""
        height, width = (-(-side // self.stride) for side in images.shape[2:])
        if not self.may_be_padded:
            with on_onednn(images.device):
                return {LEVEL: as_maps(self.model, images, self.stride)}
        by_grid = defaultdict(list)
        maps: dict[int, Tensor] = {}
        for place, grid in enumerate(self._grids(images)):
            by_grid[grid].append(place)
        for (rows, columns), places in by_grid.items():
            right, below = (
                columns * self.stride - images.shape[3],
                rows * self.stride - images.shape[2],
            )
            margins = 0, right, 0, below
            own = as_maps(
                self.model, F.pad(torch.stack([images[at] for at in places]), margins), self.stride
            )
            # RoIAlign holds the value at a map's edge, so the padding must do the same.
            padded = F.pad(own, (0, width - columns, 0, height - rows), mode="replicate")
            maps |= dict(zip(places, padded, strict=True))
        return {LEVEL: torch.stack([maps[place] for place in range(len(images))])}

    def _grids(self, images: Tensor) -> list[tuple[int, int]]:
        """Detectron2 pads with zeros, which a normalised pixel never is in all three channels."""
        sizes, self.next_sizes = self.next_sizes, None
        if sizes is None:
            real = (images != 0).any(1)
            ends = [real.any(axis).flip(1).byte().argmax(1) for axis in (2, 1)]
            sizes = (torch.tensor(images.shape[2:]) - torch.stack(ends, 1).cpu()).tolist()
        return [(-(-height // self.stride), -(-width // self.stride)) for height, width in sizes]

    def output_shape(self) -> dict[str, ShapeSpec]:
        return {LEVEL: ShapeSpec(channels=self.channels, stride=self.stride)}

    def train(self, mode: bool = True) -> Self:
        """Batch norms keep their statistics, and nothing is dropped."""
        super().train(mode).model.eval()
        return self

    @torch.enable_grad()
    def _parameters_from(self, first_block: int) -> set[str]:
        from timm.models import group_parameters

        # Group 0 is the stem.
        groups = group_parameters(self.model, self.model.group_matcher(), reverse=True)
        later = {
            key: one for key, one in self.model.named_parameters() if groups[key] > first_block
        }
        used: list[Tensor | None] = []
        # Some belong to the classifier, and several processes would wait for their gradient.
        if later:
            maps = as_maps(
                self.model, torch.zeros(1, 3, 2 * self.stride, 2 * self.stride), self.stride
            )
            used += torch.autograd.grad(maps.sum(), list(later.values()), allow_unused=True)
        learned = {key for key, grad in zip(later, used, strict=True) if grad is not None}
        if not learned:
            raise InputError(
                f"MODEL.TIMM.TUNE_FROM is {first_block}, past the last block. Lower it."
            )
        return learned

    def state_dict(self, *arguments: Any, prefix: str = "", **options: Any) -> dict[str, Any]:
        state = super().state_dict(*arguments, prefix=prefix, **options)
        for key in self._frozen_keys():
            del state[f"{prefix}model.{key}"]
        return state

    def _frozen_keys(self) -> set[str]:
        return self.model.state_dict().keys() - self._learned

    def _expect_no_frozen_keys(self, outcome: Any) -> None:
        frozen = tuple(f"model.{key}" for key in self._frozen_keys())
        outcome.missing_keys[:] = [key for key in outcome.missing_keys if not key.endswith(frozen)]


class TimmFamily(Family):
    trunk = "backbone.model."
    inherited = ("MODEL.TIMM.NAME", "MODEL.TIMM.SHA256")
    weights_key = "MODEL.TIMM.NAME"

    def title(self, cfg: CfgNode) -> str:
        return Path(cfg.MODEL.TIMM.NAME).name

    def settings(self, cfg: CfgNode) -> dict[str, Any]:
        source = pretrained(cfg.MODEL.TIMM.NAME)
        pixels = source.model.pretrained_cfg
        return {
            "INPUT.FORMAT": "RGB",
            "MODEL.PIXEL_MEAN": [round(255 * value, 9) for value in pixels["mean"]],
            "MODEL.PIXEL_STD": [round(255 * value, 9) for value in pixels["std"]],
            "INPUT.INTERPOLATION": pixels["interpolation"],
            "INPUT.SIZE_MULTIPLE": source.stride,
            "MODEL.ROI_HEADS.IN_FEATURES": [LEVEL],
            "MODEL.TIMM.SHA256": cfg.MODEL.TIMM.SHA256 or source.sha256,
        }

    def is_frozen(self, cfg: CfgNode) -> bool:
        return cfg.MODEL.TIMM.TUNE_FROM < 0

    def expect(self, backbone: TimmTrunk, sizes: list[tuple[int, int]]) -> None:
        backbone.next_sizes = sizes

    def for_extraction(self, backbone: TimmTrunk) -> None:
        backbone.may_be_padded = False

    def shares_cores_badly(self, cfg: CfgNode, precision: str) -> bool:
        """Its many small operators each make the cores wait for one another."""
        return True

    def quantiser(self, backbone: Backbone) -> Quantiser:
        return LinearQuantiser(backbone)


@register_backbone(TimmFamily())
def build_timm_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> TimmTrunk:
    return TimmTrunk(cfg.MODEL.TIMM.NAME, cfg.MODEL.TIMM.TUNE_FROM, cfg.MODEL.TIMM.SHA256)
