"""Finding, decoding and recognising a weights file. Nothing in it is ever executed."""

import json
import pickle
import re
import tarfile
import zipfile
from operator import attrgetter
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from detectron2.utils.file_io import PathManager

from ..common.errors import MISSHAPEN, InputError, reading
from ..common.files import StrPath, read_json
from ..common.hub import HUB_CONFIG, HUB_WEIGHTS, is_hub_name
from ..common.pickles import unpickle
from ..config.recipes import silence_iopath
from ..modeling import family_of
from . import authors, imagenet
from .checkpoint import DESCRIPTION_KEY, TABLES, Description, take_tables
from .weights import Weights

SHIPPED = Path(__file__).with_name("shipped") / "vc_dinov2_S.safetensors"
FINAL = "model_final.pth"
_SUFFIXES = (".pth", ".pt", ".pkl", ".bin", ".safetensors", ".ckpt")
# What a model fine-tuned from ours must share with it.
_INHERITED = (
    "INPUT.FORMAT",
    "MODEL.PIXEL_MEAN",
    "MODEL.PIXEL_STD",
    "MODEL.ROI_BOX_HEAD.POOLER_TYPE",
    "MODEL.ROI_BOX_HEAD.POOLER_SAMPLING_RATIO",
    "MODEL.VC.CONVENTIONS",
)


def read_weights(name: StrPath) -> Weights:
    """A file, a Detectron2 address, a run's or an export's folder, or a Hugging Face name."""
    source = str(name)
    path = locate(source)
    with reading(
        source, "Give a whole, trusted .pth, .pkl or .safetensors weights file.", *MISSHAPEN
    ):
        content = _decode(path)
        inner = content.get("model") or content.get("blobs") or content.get("state_dict")
        state = {
            key.removeprefix("module."): torch.as_tensor(value)
            for key, value in (inner or content).items()
            if hasattr(value, "shape")
        }
        tables = take_tables(content.get(TABLES, state))  # An export holds them among its weights.

    if DESCRIPTION_KEY in content:
        description = Description.from_plain(content[DESCRIPTION_KEY], source)
        cfg = description.to_config()
        settings = {key: attrgetter(key)(cfg) for key in (*_INHERITED, *family_of(cfg).inherited)}
        return Weights(source, state, settings, description, content.get("training"), tables)
    if authors.recognises(state):
        return authors.convert(source, state)
    if any(key.startswith(("backbone.", "roi_heads.")) for key in state):
        return Weights(source, state)
    return imagenet.convert(source, state, content)


def locate(name: str) -> Path:
    path = Path(name).expanduser()
    if path.exists():
        return _in_folder(path) if path.is_dir() else path
    if "://" in name:
        silence_iopath()
        with reading(
            name, "Check the address, or download the file and give its path.", AssertionError
        ):
            return Path(PathManager.get_local_path(name))
    hub_name = name.removeprefix("hf:")
    if not is_hub_name(hub_name) or name.lower().endswith(_SUFFIXES):
        raise InputError(f"The weights {name!r} do not exist. Give a file or a Hugging Face name.")

    from huggingface_hub import hf_hub_download  # Slow to import, and seldom needed.

    with reading(name, "It is no file here, and no Hugging Face model that can be reached."):
        hf_hub_download(hub_name, HUB_CONFIG)
        return Path(hf_hub_download(hub_name, HUB_WEIGHTS))


def _in_folder(folder: Path) -> Path:
    """An export's weights, or a finished run's."""
    for path in (folder / HUB_WEIGHTS, folder / FINAL):
        if path.exists():
            return path
    if so_far := sorted(folder.glob("model_*.pth")):
        raise InputError(f"The run in {folder} is unfinished. Resume it, or give {so_far[-1]}.")
    raise InputError(
        f"{folder} holds no {FINAL} or {HUB_WEIGHTS}. Give a run's folder or an export."
    )


def _decode(path: Path) -> dict[str, Any]:
    suffix = path.suffix.lower()
    if suffix == ".safetensors":
        with safetensors.safe_open(path, "pt") as file:
            own = (file.metadata() or {}).get(DESCRIPTION_KEY)
        beside = path.with_name(HUB_CONFIG)
        about = {DESCRIPTION_KEY: json.loads(own)} if own else {}
        about = about or (read_json(beside) if beside.exists() else {})
        return about | {"model": safetensors.torch.load_file(path)}
    if suffix == ".pkl":
        with open(path, "rb") as pickled:
            return unpickle(pickled)
    return _architecture_beside(path) | _load_torch_file(path)


def _architecture_beside(path: Path) -> dict[str, Any]:
    """What timm says of the pytorch_model.bin in one of its folders."""
    beside = path.with_name(HUB_CONFIG)
    return read_json(beside) if path.name == "pytorch_model.bin" and beside.exists() else {}


def _load_torch_file(path: Path) -> dict[str, Any]:
    is_zip = zipfile.is_zipfile(path)
    if not is_zip and path.stat().st_size and tarfile.is_tarfile(path):
        raise InputError(
            f"{path} is a tar archive, as PyTorch saved before 0.2, and loading one can run code. "
            "torchvision's ResNets are on Hugging Face too: give timm/resnet50.tv_in1k, say."
        )
    try:
        return torch.load(path, "cpu", weights_only=True, mmap=is_zip)
    except pickle.UnpicklingError as error:
        # torch's message advises switching the protection off.
        if culprit := re.search(r"GLOBAL (\S+)", str(error)):
            raise ValueError(f"it would run code, {culprit[1]}; only tensors are loaded") from error
        raise ValueError("it is not a PyTorch file") from error
    except (RuntimeError, EOFError, OSError) as error:
        raise ValueError(f"it is truncated or damaged: {error}") from error
