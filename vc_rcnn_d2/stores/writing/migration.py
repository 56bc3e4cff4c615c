"""Format version 1 of a store's state, as version 2.

Reading migrates in memory, so read-only stores open too. A job that resumes rewrites the manifest;
the journal's lines stay as they are.
"""

from typing import Any

OLD_FINGERPRINT = "v1:"  # Marks a hash that version 1's list of settings went into
UNCHECKED = (
    "were written in format version 1, which kept no checksums of pictures or outputs and no list "
    "of unfinished images. Their boxes were checked, but a swapped or altered file would pass."
)


def manifest(stored: dict[str, Any]) -> dict[str, Any]:
    if stored["format_version"] > 1 or "weights_sha256" not in stored:
        return stored
    return stored | {"weights_sha256": OLD_FINGERPRINT + stored["weights_sha256"]}


def entry(values: list[Any]) -> dict[str, Any]:
    """The fields of an `Entry`."""
    key, boxes, base_features, image_bytes, sizes, _ = values
    return {
        "key": key,
        "files": {name: [size] for name, size in sizes.items()},
        "inputs_stamp": "",
        "base_features": base_features,
        "boxes_checksum": boxes,
        "image_bytes": image_bytes,
    }
