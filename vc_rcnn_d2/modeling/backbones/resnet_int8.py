"""A ResNet's trunk and the lateral connections in 8-bit integers."""

from collections import Counter
from collections.abc import Iterable, Iterator

import torch
from detectron2.layers import Conv2d
from detectron2.modeling.backbone.resnet import BasicBlock, BottleneckBlock
from torch import Tensor, nn

from ...common.errors import InputError
from ...kernels.convolution import (
    FusedConvolutions,
    active_dtype,
    folded,
    geometry,
    is_foldable,
)
from ...kernels.int8 import Code, Int8Layer
from .family import Statistics
from .resnet import FusedFPN, block_layers

# 1 gives each channel its own range, but leaves the next layer's weights uneven; 0 shares one.
_PER_CHANNEL = 0.5


class ResNetQuantiser:
    """Its statistics are "<layer>/peak" of each output and "<layer>/mean" of each input."""

    def __init__(self, fpn: nn.Module) -> None:
        layers = [layer for layer in fpn.modules() if isinstance(layer, Conv2d)]
        if not (
            isinstance(fpn, FusedFPN)
            and all(is_foldable(layer) and layer.groups == 1 for layer in layers)
            and all(type(block) in (BasicBlock, BottleneckBlock) for block in _blocks(fpn))
        ):
            raise InputError("int8 needs a plain ResNet-FPN with batch norm. Use --precision auto.")
        self._fpn = fpn

    def measure(self, batches: Iterable[Tensor]) -> Statistics:
        self._fpn.convolve = observer = Observer(self._fpn)
        for images in batches:
            for level in self._fpn(images).values():
                _ = level.merged
        self.use(None)
        return observer.statistics()

    def use(self, statistics: Statistics | None, levels: int = 0) -> None:
        fpn = self._fpn
        fpn.convolve = (
            Int8Convolutions(fpn, statistics, levels) if statistics else FusedConvolutions()
        )


def _layer_names(fpn: FusedFPN) -> dict[Conv2d, str]:
    """The layers that calibration watches."""
    names = {layer: name for name, layer in fpn.named_modules() if isinstance(layer, Conv2d)}
    return {layer: name for layer, name in names.items() if layer not in fpn.output_convs}


def _blocks(fpn: FusedFPN) -> Iterator[nn.Module]:
    return (block for stage in fpn.bottom_up.stages for block in stage)


class Observer:
    """A `Convolve` that notes the ranges and means of the maps that pass through it."""

    def __init__(self, fpn: FusedFPN) -> None:
        self._convolve, self._names = FusedConvolutions(), _layer_names(fpn)
        self._sums: dict[str, Tensor] = {}
        self._images: Counter[str] = Counter()

    def __call__(
        self, layer: Conv2d, x: Tensor, *, relu: bool, residual: Tensor | None = None
    ) -> Tensor:
        mean = x.mean((2, 3)).float()
        y = self._convolve(layer, x, relu=relu, residual=residual)
        if name := self._names.get(layer):
            pixels = y.permute(0, 2, 3, 1).flatten(1, 2)
            peak = (pixels if relu else pixels.abs()).amax(1).float()
            for key, values in ((f"{name}/peak", peak), (f"{name}/mean", mean)):
                self._sums.setdefault(key, torch.zeros(values.shape[1])).add_(values.sum(0))
                self._images[key] += len(values)
        return y

    def statistics(self) -> Statistics:
        """Means over the images."""
        return {key: total / self._images[key] for key, total in self._sums.items()}


def _shape(*peaks: Tensor) -> Tensor:
    peak = torch.stack(peaks).amax(0)
    # A channel that the calibration barely woke must still have room.
    return peak.clamp(min=max(float(peak.mean()) / 4, 1e-12)) ** _PER_CHANNEL


class Int8Convolutions:
    """A `Convolve` whose trunk maps are bytes. The pyramid comes out in floating point."""

    def __init__(self, fpn: FusedFPN, statistics: Statistics, levels: int) -> None:
        self._floating, self._levels = FusedConvolutions(), levels
        self._names, self._statistics = _layer_names(fpn), statistics
        self._layers: dict[Conv2d, Int8Layer] = {}
        trunk = fpn.bottom_up
        self._entry = code = self._own_code(trunk.stem.conv1)
        self._last_entered: tuple[Tensor | None, Tensor] = None, torch.empty(0)
        stage_codes = {}
        for name, stage in zip(trunk.stage_names, trunk.stages, strict=True):
            blocks = [block_layers(block) for block in stage]
            # A stage's blocks add to one stream, so they must scale its channels alike.
            keeps_stream = blocks[0][0] is None
            shape = code.shape if keeps_stream else _shape(*(self._peak(b[-1]) for b in blocks))
            for shortcut, *inner, last in blocks:
                added = code
                if shortcut is not None:
                    added = Code.covering(self._peak(shortcut), shape, signed=True)
                    self._add(shortcut, code, added)
                for layer in inner:
                    code = self._add(layer, code, self._own_code(layer))
                code = self._add(last, code, Code.covering(self._peak(last), shape), added)
            stage_codes[name] = code
        for name, lateral in zip(fpn.in_features[::-1], fpn.lateral_convs, strict=True):
            self._add(lateral, stage_codes[name], None)

    def __call__(
        self, layer: Conv2d, x: Tensor, *, relu: bool, residual: Tensor | None = None
    ) -> Tensor:
        if layer not in self._layers:
            return self._floating(layer, x, relu=relu, residual=residual)
        if relu and residual is not None:
            residual = self._as_bytes(residual)
        return self._layers[layer](self._as_bytes(x), relu, residual, active_dtype(torch.empty(0)))

    def _as_bytes(self, x: Tensor) -> Tensor:
        """Only the stem's output arrives in floating point, and two layers read it."""
        if not x.is_floating_point():
            return x
        original, coded = self._last_entered
        if original is not x:
            steps = (self._entry.shape * self._entry.step).view(1, -1, 1, 1)
            coded = (x / steps).round_().clamp_(max=255).to(torch.int16).byte()
            self._last_entered = x, coded
        return coded

    def _peak(self, layer: Conv2d) -> Tensor:
        name = self._names[layer]
        # Early maps need fine steps for faint images. In later ones, the peaks are the objects.
        headroom = 1 if name.startswith(("bottom_up.stem", "bottom_up.res2")) else 2
        return headroom * self._statistics[f"{name}/peak"]

    def _own_code(self, layer: Conv2d) -> Code:
        return Code.covering(self._peak(layer), _shape(self._peak(layer)))

    def _add(
        self, layer: Conv2d, source: Code, result: Code | None, added: Code | None = None
    ) -> Code:
        mean = self._statistics[f"{self._names[layer]}/mean"]
        self._layers[layer] = Int8Layer(
            *folded(layer), geometry(layer), self._levels, mean, source, result, added
        )
        return result or source
