"""Running a detector's trunk, which is most of its time, as fast as our own."""

from collections.abc import Callable
from typing import Any

import torch
from detectron2.modeling import ResNet
from detectron2.modeling.backbone.resnet import BasicStem
from torch import Tensor, nn

from ..kernels.precision import computing_in
from ..kernels.probing import pattern
from ..modeling import FusedTrunk
from ..weights.imagenet import trunk_key

_DEPTHS = {6: 50, 23: 101}  # By the blocks of the third stage


class _Stages(FusedTrunk):
    """Gives a list of the last `count` stages, as timm's feature networks do."""

    count = 4

    def forward(self, images: Tensor) -> Any:
        return list(super().forward(images).values())[-self.count :]


def fuse_resnet(detector: nn.Module) -> nn.Module | None:
    """Puts our fused ResNet in the place of timm's, as DETR has it, if the two agree."""
    for name, plain in detector.named_modules():
        if depth := _DEPTHS.get(len(getattr(plain, "layer3", ()))):
            fused = _with_weights_of(plain, depth)
            if fused is not None:
                detector.set_submodule(name, fused)
            return fused
    return None


@torch.no_grad()
def _with_weights_of(plain: nn.Module, depth: int) -> nn.Module | None:
    with torch.device("meta"):
        stages = ResNet.make_default_stages(depth, norm="FrozenBN", stride_in_1x1=False)
        fused = _Stages(ResNet(BasicStem(norm="FrozenBN"), stages))
    state = {
        trunk_key(key).removeprefix("backbone."): one for key, one in plain.state_dict().items()
    }
    ours, theirs = (
        {key: one.shape for key, one in own.items() if one.dim()}
        for own in (fused.state_dict(), state)
    )
    if ours != theirs:
        return None
    fused.load_state_dict(state, strict=False, assign=True)
    fused.requires_grad_(False)
    images = pattern(1, 3, 64, 64)
    wanted = plain(images)
    fused.count = len(wanted)
    found = fused.eval()(images)
    is_same = [one.shape for one in wanted] == [one.shape for one in found]
    return (
        fused if is_same and torch.dist(found[-1], wanted[-1]) < 1e-4 * wanted[-1].norm() else None
    )


def narrow(trunk: nn.Module, dtype: Callable[[], torch.dtype]) -> None:
    """From now on `trunk` computes in `dtype()`, and still gives float32."""
    forward = trunk.forward

    def narrowed(images: Tensor) -> object:
        with computing_in(dtype(), images.device):
            maps = forward(images)
        if isinstance(maps, dict):
            return {name: one.float() for name, one in maps.items()}
        return [one.float() for one in maps]

    vars(trunk)["forward"] = narrowed
