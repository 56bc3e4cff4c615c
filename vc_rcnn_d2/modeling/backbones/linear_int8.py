"""A backbone's linear layers in 8-bit integers. They are three quarters of a ViT's arithmetic."""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial

import torch
from torch import Tensor, nn

from ...common.errors import InputError
from ...kernels.int8 import Int8Linear
from .family import Statistics


class LinearQuantiser:
    """A layer's statistics are its input channels' lowest, highest and mean values: (3, C)."""

    def __init__(self, backbone: nn.Module) -> None:
        self._backbone = backbone
        named = backbone.named_modules()
        self._layers = {name: layer for name, layer in named if type(layer) is nn.Linear}
        if not self._layers:
            raise InputError("int8 needs a trunk with linear layers. Use --precision auto.")

    def measure(self, batches: Iterable[Tensor]) -> Statistics:
        seen: dict[str, list[Tensor]] = defaultdict(list)

        def note(name: str, _: nn.Module, inputs: tuple[Tensor]) -> None:
            rows = inputs[0].flatten(0, -2).float()
            seen[name].append(torch.stack([rows.amin(0), rows.amax(0), rows.mean(0)]))

        hooks = [
            one.register_forward_pre_hook(partial(note, name)) for name, one in self._layers.items()
        ]
        try:
            for image in (image for images in batches for image in images.split(1)):
                self._backbone(image)
        finally:
            for hook in hooks:
                hook.remove()
        # A usual image's range: the widest would make every step coarse for one token's sake.
        return {name: torch.stack(own).mean(0) for name, own in seen.items()}

    def use(self, statistics: Statistics | None, levels: int = 0) -> None:
        for name, layer in self._layers.items():
            vars(layer).pop("forward", None)
            if statistics and name in statistics:
                vars(layer)["forward"] = Int8Linear(layer, levels, *statistics[name])
