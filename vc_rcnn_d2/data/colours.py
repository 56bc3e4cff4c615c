"""Any kind of pixel as 8-bit RGB, without losing what the picture shows."""

import numpy as np
from PIL import Image, ImageStat

from ..common.errors import InputError

_NARROW = 1 << 14  # 16-bit values that span less than this quarter of the range are stretched.
_LIGHT = 200  # Anything lighter would hardly show on white.


def as_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F" or 0 in image.size:
        raise InputError("The image is empty or floating-point. Save it with 8 or 16 bits.")
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey at 255.
        image = Image.fromarray(eight_bits(np.asarray(image)))
    if image.has_transparency_data:
        return _on_background(image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def eight_bits(values: np.ndarray) -> np.ndarray:
    """The upper byte, or the values stretched where that would leave little of them."""
    low, high = int(values.min()), int(values.max())
    if low == high or (low >= 0 and high < 1 << 16 and high - low >= _NARROW):
        return (values.clip(0, 65535) >> 8).astype(np.uint8)
    return np.rint((values - float(low)) * (255 / (high - low))).astype(np.uint8)


def _on_background(image: Image.Image) -> Image.Image:
    """White, or black behind a light drawing."""
    alpha = image.getchannel("A")
    if alpha.getextrema() in ((255, 255), (0, 0)):  # Some programs leave an unused channel at 0.
        return image.convert("RGB")
    is_light = ImageStat.Stat(image.convert("L"), alpha).mean[0] > _LIGHT
    background = Image.new("RGBA", image.size, "black" if is_light else "white")
    return Image.alpha_composite(background, image).convert("RGB")
