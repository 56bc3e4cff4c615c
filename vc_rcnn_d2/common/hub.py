"""Finding a pretrained model's files: in a folder, in the hub's cache, or on the hub."""

import os
import re
from pathlib import Path

from .errors import InputError

HUB_WEIGHTS, HUB_CONFIG = "model.safetensors", "config.json"
_FOLDER_VARIABLE = "VC_RCNN_MODELS"


def is_hub_name(name: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", name))


def model_folder(name: str, *more: str) -> Path:
    """A folder with config.json, model.safetensors and `more`. The hub is asked only once."""
    short, needed = Path(name).name, (HUB_CONFIG, *more, HUB_WEIGHTS)
    elsewhere = [Path(own, short) for own in [os.environ.get(_FOLDER_VARIABLE)] if own]
    for folder in (*elsewhere, Path(name).expanduser()):
        if all((folder / one).is_file() for one in needed):
            return folder
    files = " and ".join(needed)
    remedy = f"in a folder DIR/{short}, and set {_FOLDER_VARIABLE}=DIR."
    if not is_hub_name(name):
        raise InputError(
            f"{name} is no Hugging Face name, and no folder with {files}. Put those {remedy}"
        )
    try:
        return _download(name, needed)
    except (OSError, ValueError) as error:
        raise InputError(
            f"{name} is not on this machine and could not be fetched ({type(error).__name__}). "
            f"Check the name, or put {files} from https://huggingface.co/{name} {remedy}"
        ) from error


def _download(name: str, needed: tuple[str, ...]) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache  # Slow to import

    if not all(isinstance(try_to_load_from_cache(name, one), str) for one in needed):
        for one in needed:
            hf_hub_download(name, one)
    return Path(str(try_to_load_from_cache(name, HUB_WEIGHTS))).parent
