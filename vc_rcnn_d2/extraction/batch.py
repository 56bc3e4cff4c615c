"""Prepared images that may share a forward pass without changing each other's features."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..data.images import Size
from ..data.preparation import Prepared

_CPU_PIXELS = 300_000
_LANE_PIXELS = 100_000  # Lanes keep the cores busy without a batch, and each holds maps of its own.
_GPU_PIXELS = 20_000_000  # Each worker keeps two such batches in shared memory.
_BYTES_PER_PIXEL = 400  # About six maps of a ResNet's second stage, in float32


class Batch(NamedTuple):
    pixels: Tensor  # uint8 (B, H, W, 3), padded on the right and below
    sizes: list[Size]
    boxes: list[np.ndarray]

    def halves(self) -> list["Batch"]:
        middle = len(self.sizes) // 2
        parts = slice(middle), slice(middle, None)
        return [Batch(self.pixels[part], self.sizes[part], self.boxes[part]) for part in parts]


@dataclass(frozen=True)
class Batching:
    """Padding changes features, so only images of one padded size go together."""

    size_divisibility: int
    max_pixels: int
    max_images: int = 16

    @classmethod
    def on(cls, device: torch.device, size_divisibility: int, in_lanes: bool = False) -> "Batching":
        """A CPU is fastest when a batch's maps fit its cache; a GPU, when it has much to do."""
        if device.type != "cuda":
            return cls(size_divisibility, _LANE_PIXELS if in_lanes else _CPU_PIXELS)
        # Half of what is free. Should that be too much, the extractor splits the batch.
        fitting = torch.cuda.mem_get_info(device)[0] // 2 // _BYTES_PER_PIXEL
        return cls(size_divisibility, min(fitting, _GPU_PIXELS), max_images=128)

    def padded(self, size: Size) -> Size:
        step = max(self.size_divisibility, 1)
        return -(-size[0] // step) * step, -(-size[1] // step) * step

    def capacity(self, padded: Size) -> int:
        """Always a power of two: each batch size has its own kernels to be chosen and cached."""
        fitting = min(self.max_images, self.max_pixels // (padded[0] * padded[1]))
        return _power_of_two_within(max(fitting, 1))

    def groups(self, sizes: Iterable[Size]) -> Iterator[list[int]]:
        """Positions in `sizes`: each full batch as soon as it is known, and then the rest."""
        waiting: dict[Size, list[int]] = defaultdict(list)
        for place, padded in enumerate(map(self.padded, sizes)):
            waiting[padded].append(place)
            if len(waiting[padded]) == self.capacity(padded):
                yield waiting.pop(padded)
        for places in waiting.values():
            while places:
                count = _power_of_two_within(len(places))
                yield places[:count]
                del places[:count]

    def batches(self, images: Sequence[Prepared]) -> Iterator[tuple[list[int], Batch]]:
        sizes = [(image.pixels.shape[1], image.pixels.shape[0]) for image in images]
        for places in self.groups(sizes):
            width, height = self.padded(sizes[places[0]])
            pixels = np.zeros((len(places), height, width, 3), np.uint8)
            for slot, place in zip(pixels, places, strict=True):
                slot[: sizes[place][1], : sizes[place][0]] = images[place].pixels
            own_sizes, boxes = [sizes[at] for at in places], [images[at].boxes for at in places]
            yield places, Batch(torch.from_numpy(pixels), own_sizes, boxes)


def _power_of_two_within(count: int) -> int:
    return 1 << count.bit_length() - 1
