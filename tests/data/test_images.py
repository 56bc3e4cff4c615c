"""Awkward images and boxes, and finding an id's image."""

import cv2
import numpy as np
import pytest
import torch
from detectron2.data import transforms
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from vc_rcnn_d2 import FeatureExtractor, InputError
from vc_rcnn_d2.data import images
from vc_rcnn_d2.data.preparation import Preparation

RGB = np.random.default_rng(0).integers(256, size=(60, 80, 3), dtype=np.uint8)
BOXES = np.float32([[5, 6, 40, 30], [0, 0, 80, 60], [50, 20, 70, 55]])


@pytest.fixture(scope="module")
def extractor(checkpoint):
    return FeatureExtractor.from_checkpoint(checkpoint, "fp32")


@given(width=st.integers(50, 3000), height=st.integers(50, 3000))
def test_resizing_is_detectron2s(width, height):
    resize = transforms.ResizeShortestEdge([800, 800], 1333)
    theirs = resize.get_transform(np.empty((height, width, 0)))
    assert Preparation(800, 1333).resized((width, height)) == (theirs.new_w, theirs.new_h)


@pytest.mark.parametrize(
    ("height", "wanted"), [(480, (1066, 800)), (426, (1201, 800)), (200, (1334, 417))]
)
def test_the_authors_resizing_truncates(height, wanted):
    assert Preparation(800, 1333, like_authors=True).resized((640, height)) == wanted


def test_each_axis_of_a_box_follows_its_own_side():
    pixels, boxes = Preparation(0, 0, size_multiple=50)(Image.fromarray(RGB), BOXES)
    assert pixels.shape == (50, 100, 3)
    np.testing.assert_allclose(boxes, BOXES * [100 / 80, 50 / 60, 100 / 80, 50 / 60])


def test_a_flipped_box_covers_the_same_pixels():
    pixels, boxes = Preparation(0, 0, flip=True)(Image.fromarray(RGB), BOXES)
    x1, y1, x2, y2 = boxes[0].astype(int)
    np.testing.assert_array_equal(pixels[y1:y2, x1:x2][:, ::-1], RGB[6:30, 5:40])


@pytest.mark.parametrize("mode", ["L", "LA", "I;16", "RGBA", "CMYK", "P"])
def test_every_mode_becomes_the_same_rgb(mode, tmp_path):
    grey = Image.fromarray(RGB[..., 0])
    saved = (
        Image.fromarray(RGB[..., 0].astype(np.uint16) * 257)
        if mode == "I;16"
        else grey.convert(mode)
    )
    saved.save(tmp_path / "image.tiff")
    np.testing.assert_array_equal(images.load_image(tmp_path / "image.tiff"), RGB[..., [0, 0, 0]])


def test_exif_is_applied_unless_the_recorded_size_says_otherwise(tmp_path):
    exif, path = Image.Exif(), tmp_path / "turned.png"
    exif[274] = 6
    Image.fromarray(RGB).save(path, exif=exif)
    turned = np.rot90(RGB, -1)
    for stated, use_exif, wanted in [
        (None, True, turned),
        (None, False, RGB),
        ((80, 60), True, RGB),
        ((60, 80), False, turned),
    ]:
        np.testing.assert_array_equal(images.load_image(path, stated, use_exif), wanted)
        assert images.image_size(path, stated, use_exif) == wanted.shape[1::-1]
    with pytest.raises(InputError, match="another shape"):
        images.load_image(path, (100, 100))


# How the stored pixels must be turned to stand upright, for each EXIF orientation.
UPRIGHT = {
    1: lambda x: x,
    2: lambda x: x[:, ::-1],
    3: lambda x: x[::-1, ::-1],
    4: lambda x: x[::-1],
    5: lambda x: x.swapaxes(0, 1),
    6: lambda x: x[::-1].swapaxes(0, 1),
    7: lambda x: x[::-1, ::-1].swapaxes(0, 1),
    8: lambda x: x[:, ::-1].swapaxes(0, 1),
}


@pytest.mark.parametrize("orientation", UPRIGHT)
@pytest.mark.parametrize("kind", ["jpeg", "png", "webp", "tiff", "tiff grey", "tiff packed"])
def test_all_eight_orientations_in_every_format(kind, orientation, tmp_path):
    exif, picture = Image.Exif(), Image.fromarray(RGB[..., 0] if "grey" in kind else RGB)
    exif[274] = orientation
    options = {"format": kind.split()[0], "compression": "tiff_lzw" if "packed" in kind else None}
    picture.save(tmp_path / "plain", **options)
    picture.save(tmp_path / "tagged", exif=exif, **options)
    stored = np.asarray(Image.open(tmp_path / "plain").convert("RGB"))
    upright = UPRIGHT[orientation](stored)
    cases = [(None, True, upright), (None, False, stored), (upright.shape[1::-1], True, upright)]
    if orientation > 4:
        cases += [((80, 60), True, stored), ((60, 80), False, upright)]
    for stated, use_exif, wanted in cases:
        np.testing.assert_array_equal(
            images.load_image(tmp_path / "tagged", stated, use_exif), wanted
        )
        assert images.image_size(tmp_path / "tagged", stated, use_exif) == wanted.shape[1::-1]


@pytest.mark.parametrize("suffix", ["png", "tiff"])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(("factor", "offset"), [(1, 0), (4, 0), (16, 0), (3, 29000), (257, 0)])
def test_16_bit_pictures_keep_their_contrast(factor, offset, channels, suffix, tmp_path):
    path, wanted = tmp_path / f"image.{suffix}", RGB[..., [0, 1, 2] if channels == 3 else [0] * 3]
    cv2.imwrite(path, wanted[..., ::-1][..., :channels].astype(np.uint16) * factor + offset)
    np.testing.assert_array_equal(images.load_image(path), wanted)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize(("ink", "ground"), [(0, 255), (255, 0)])
def test_a_drawing_on_a_transparent_ground_stays_visible(ink, ground, mode, tmp_path):
    is_drawn = RGB[..., 0] > 200
    pixels = np.dstack([np.full_like(RGB, ink), is_drawn.astype(np.uint8) * 255])
    drawing = Image.fromarray(pixels)
    (drawing.quantize() if mode == "P" else drawing.convert(mode)).save(tmp_path / "image.png")
    found = np.asarray(images.load_image(tmp_path / "image.png"))
    np.testing.assert_array_equal(found[..., 1], np.where(is_drawn, ink, ground))


def test_too_many_pixels_are_refused_before_decoding(tmp_path):
    (tmp_path / "huge.ppm").write_bytes(b"P6 13000 12000 255 ")
    with (
        pytest.raises(InputError, match="over the limit"),
        pytest.warns(Image.DecompressionBombWarning),
    ):
        images.load_image(tmp_path / "huge.ppm")


def test_every_kind_of_input_gives_the_same_rows(extractor, tmp_path):
    Image.fromarray(RGB).save(tmp_path / "image.png")
    wanted = extractor(RGB, BOXES)
    assert wanted.dtype == np.float32 and wanted.shape == (3, 64)
    for image, boxes in [
        (str(tmp_path / "image.png"), BOXES.astype(int)),
        (Image.fromarray(RGB), BOXES.tolist()),
        (np.asfortranarray(RGB), torch.tensor(BOXES)),
    ]:
        np.testing.assert_array_equal(extractor(image, boxes), wanted)
    assert extractor(RGB, []).shape == (0, 64)


def test_odd_boxes_keep_their_rows(extractor):
    rows = extractor(
        RGB,
        [
            [-9, -9, 30, 99],
            [0, 0, 30, 60],
            [20, 20, 20, 20],
            [20, 20, 20.02, 20.02],
            [80, 5, 80, 9],
        ],
    )
    np.testing.assert_allclose(rows[0], rows[1], atol=1e-5)  # Clipped to the image.
    np.testing.assert_allclose(rows[2], rows[3], atol=0.05)  # A point is sampled, not zeroed.
    assert np.abs(rows[2] - rows[4]).max() > 0.2


def test_boxes_follow_a_resized_copy_of_their_image(extractor):
    prepared = extractor.prepare(RGB, BOXES * 3, frame=(240, 180))
    np.testing.assert_allclose(prepared.boxes, extractor.prepare(RGB, BOXES).boxes)


@pytest.mark.parametrize(
    ("boxes", "cause"),
    [
        ([[0.1, 0.2, 0.5, 1.0]], "normalised"),
        ([[1, 1, 9, 9], [30, 10, 20, 40]], "Box 1.*ends before"),
        ([[80, 10, 95, 40]], "wholly outside"),
        ([[1, np.nan, 9, 9]], "not finite"),
        ([[1, 1, 9, 9, 0.5]], "shape"),
        (np.ones((10_001, 4)), "limit"),
    ],
)
def test_wrong_boxes_are_refused_with_the_cause(extractor, boxes, cause):
    with pytest.raises(InputError, match=cause):
        extractor(RGB, boxes)


@given(seed=st.integers(0, 10_000))
def test_a_row_depends_on_its_own_box_and_image_alone(extractor, seed):
    random = np.random.default_rng(seed)
    pictures = [RGB, RGB[::-1], RGB[:58], RGB[:, :40], RGB[:, ::-1]]
    boxes = [np.sort(random.uniform(2, 40, (8, 2, 2)), 1).reshape(-1, 4) for _ in pictures]
    alone = list(map(extractor, pictures, boxes))
    order = random.permutation(len(pictures))[: random.integers(1, 6)]
    chosen = [random.integers(8, size=random.choice([0, 1, 5, 60])) for _ in order]
    together = extractor.extract_many(
        [pictures[at] for at in order],
        [boxes[at][rows] for at, rows in zip(order, chosen, strict=True)],
    )
    for found, at, rows in zip(together, order, chosen, strict=True):
        np.testing.assert_allclose(found, alone[at][rows], atol=1e-4)
