"""Pascal VOC and labelImg: one XML file for each image."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from ..keys import PICTURE_SUFFIXES, keys_of_names
from ..registry import Location, register_source
from ..store import Store
from .splits import lines_of, splits_by_folder
from .table import NO_CLASS, Table, four_numbers
from .table_store import TableStore

_SIDES = ("xmin", "ymin", "xmax", "ymax")
_LISTS = {"train": ("train",), "val": ("val", "valid"), "test": ("test",)}
_FILES_TRIED = 20


class VocStore(TableStore):
    """An image is found by its XML file's stem: `filename` and `path` are often stale."""

    kind, origin = "Pascal VOC XML", "object"

    def __init__(self, path: Path, folder: Path, file_names: Sequence[str]) -> None:
        stems = [name[:-4] for name in file_names]
        table, files = Table(), dict(zip(keys_of_names(stems), file_names, strict=True))
        has_namesakes = any("/" in key for key in files)  # Only then do the folders matter.
        for key, file_name in files.items():
            parts = [one for one in file_name[:-4].split("/") if one.lower() != "annotations"]
            parts = parts if has_namesakes else parts[-1:]
            try:
                _add(table, key, "/".join(parts), ElementTree.parse(folder / file_name).getroot())
            except (ElementTree.ParseError, LookupError, OSError, ValueError) as error:
                table.damage[key] = f"{file_name}: {error}"
                table.add_image(key, "/".join(parts))
        super().__init__(path, table.finished(), [f"{folder}/{name}" for name in file_names])
        root = folder.absolute()
        root = root.parent if root.name.lower() == "annotations" else root
        self.pictures = root / "JPEGImages" if (root / "JPEGImages").is_dir() else root
        self.splits = splits_by_folder(files) or _listed_splits(root, files)


def _add(table: Table, key: str, stem: str, root: ElementTree.Element) -> None:
    if root.tag != "annotation":
        raise ValueError(f"it holds <{root.tag}>, not <annotation>")
    recorded = Path((root.findtext("filename") or "").strip().replace("\\", "/"))
    is_ours = (
        recorded.stem == stem.rpartition("/")[2] and recorded.suffix.lower() in PICTURE_SUFFIXES
    )
    size = ((root.findtext(f"size/{side}") or "").strip() for side in ("width", "height"))
    table.add_image(key, stem + recorded.suffix * is_ours, size)
    # The kit counts pixels from 1, with both ends included. labelImg and Roboflow write edges.
    database = (root.findtext("source/database") or "").strip().lower()
    has_edges = root.find("path") is not None or database in (
        "unknown",
        "roboflow.ai",
        "roboflow.com",
    )
    for number, one in enumerate(root.findall("object"), 1):  # Not their parts, such as heads
        box = four_numbers([one.findtext(f"bndbox/{side}") for side in _SIDES], ", ".join(_SIDES))
        if not (isinstance(box, str) or has_edges):
            xs, ys = sorted(box[::2]), sorted(box[1::2])
            box = [max(xs[0] - 1, min(xs[0], 0)), max(ys[0] - 1, min(ys[0], 0)), xs[1], ys[1]]
        table.add_box(key, (one.findtext("name") or "").strip() or NO_CLASS, box, number)


def _listed_splits(root: Path, files: dict[str, str]) -> dict[str, list[str]]:
    key_of_stem = {Path(name).stem: key for key, name in files.items()}
    folder, splits = root / "ImageSets/Main", {}
    for split, names in _LISTS.items():
        names += ("trainval",) * (split == "train" and not (folder / "val.txt").exists())
        lists = [folder / f"{name}.txt" for name in names if (folder / f"{name}.txt").exists()]
        stems = lines_of(lists[0]) if lists else ()
        if keys := [key_of_stem[stem] for stem in stems if stem in key_of_stem]:
            splits[split] = keys
    return splits


def _is_annotation(path: Path) -> bool:
    with open(path, "rb") as file:
        return b"<annotation" in file.read(2048).replace(b"\0", b"")


@register_source("a folder of Pascal VOC .xml, or one of its ImageSets lists")
def _recognise(location: Location) -> Store | None:
    path = location.path
    if location.is_file(".xml"):
        return VocStore(path, path.parent, [path.name])
    if location.is_file(".txt") and path.absolute().parent.parent.name == "ImageSets":
        # A list for one class has a second column, in which -1 means that the class is absent.
        rows = [
            line.rsplit(None, 1) if line.endswith((" 1", " -1", " 0")) else [line]
            for line in lines_of(path)
        ]
        stems = dict.fromkeys(stem for stem, *mark in rows if mark != ["-1"])
        store = VocStore(
            path, path.absolute().parents[2] / "Annotations", [f"{stem}.xml" for stem in stems]
        )
        store.splits = {}
        return store
    names = location.below(".xml")
    is_ours = not location.arrays and any(
        _is_annotation(path / one) for one in names[:_FILES_TRIED]
    )
    return VocStore(path, path, names) if is_ours else None
