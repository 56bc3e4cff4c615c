"""Features with onnxruntime and Pillow alone, from `vc-rcnn export --format onnx`.

python examples/onnx_features.py model.onnx photo.jpg X1 Y1 X2 Y2 [X1 Y1 X2 Y2 ...]
"""

import json
import sys

import numpy as np
import onnxruntime
from PIL import Image, ImageOps


def features(session, photo, boxes):
    """float32 (N, 1024) for N > 0 boxes, which are x1, y1, x2, y2 in the photograph's pixels."""
    rule = json.loads(session.get_modelmeta().custom_metadata_map["vc_rcnn"])
    image = ImageOps.exif_transpose(Image.open(photo)).convert("RGB")
    scale = min(rule["short_side"] / min(image.size), rule["longest_side"] / max(image.size))
    step = rule["size_multiple"]
    size = [max(round(int(side * scale + 0.5) / step), 1) * step for side in image.size]
    pixels = np.asarray(image.resize(size, Image.Resampling[rule["interpolation"].upper()]))
    scaled = np.clip(boxes, 0, image.size * 2) * np.divide(size * 2, image.size * 2)
    return session.run(["features"], {"image": pixels, "boxes": scaled.astype(np.float32)})[0]


if __name__ == "__main__":
    model, photo, *corners = sys.argv[1:]
    print(
        features(
            onnxruntime.InferenceSession(model), photo, np.array(corners, float).reshape(-1, 4)
        )
    )
