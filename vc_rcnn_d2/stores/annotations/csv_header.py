"""Finding a CSV file's header, and what each of its columns means."""

import csv
import re
from dataclasses import dataclass
from itertools import islice, product
from pathlib import Path

from ...common.errors import InputError, reading

_LINES_TRIED, _LONGEST_LINE = 20, 1 << 16
_DELIMITERS = ",;\t|"
# Each meaning's usual names, best first, in lower case and without spaces or punctuation.
_NAMES = {
    "file": "filename file imagename imagefile imagepath filepath imgname imgpath path image img",
    "id": "imageid imgid frameid frame",
    "label": "classname labelname categoryname class label category classid categoryid name",
    "crowd": "iscrowd crowd isgroupof",
    "image width": "imagewidth imgwidth imagew imgw",
    "image height": "imageheight imgheight imageh imgh",
}
_SIDES = ["bboxwidth boxwidth bboxw w width", "bboxheight boxheight bboxh h height"]
_STARTS = ["xmin x1 left xtl minx bboxx bboxleft x", "ymin y1 top ytl miny bboxy bboxtop y"]
_BOXES = {
    "xyxy": [*_STARTS, "xmax x2 right xbr maxx", "ymax y2 bottom ybr maxy"],
    "cxcywh": [
        "xcenter xcentre centerx centrex cx xc",
        "ycenter ycentre centery centrey cy yc",
        *_SIDES,
    ],
    "xywh": [*_STARTS, *_SIDES],
}
_KERAS = ["path", "x1", "y1", "x2", "y2", "class"]  # keras-retinanet's file has no header.


@dataclass(frozen=True)
class Header:
    delimiter: str
    lines_before: int  # Those that come before the first row
    width: int  # Fields in a row
    convention: str
    box: list[int]
    columns: dict[str, int]  # By the meanings of `_NAMES`
    titles: list[str]

    @classmethod
    def find(cls, path: Path) -> "Header | None":
        """It may come after a title, or after a spreadsheet's `sep=;`."""
        lines = _first_lines(path)
        for (number, line), delimiter in product(enumerate(lines), _DELIMITERS):
            titles, has_header = _fields(line, delimiter), True
            if (
                len(titles) >= 6
                and all(map(_is_number, titles[1:5]))
                and re.search(r"\.[a-z]{3,4}$", titles[0], re.I)
                and not any(lines[:number])
            ):
                titles, has_header = _KERAS, False
            if found := _meanings(path, [re.sub(r"[\W_]", "", one.casefold()) for one in titles]):
                rows = csv.reader(lines[number + has_header :], delimiter=delimiter)
                width = len(next((row for row in rows if any(row) and len(row) > 4), titles))
                return cls(delimiter, number + has_header, width, *found, titles)
        return None


def _first_lines(path: Path) -> list[str]:
    with reading(path, "Give a CSV file."), open(path, encoding="utf-8-sig") as file:
        lines = iter(lambda: file.readline(_LONGEST_LINE), "")
        return [line.strip("\n ") for line in islice(lines, _LINES_TRIED)]


def _fields(line: str, delimiter: str) -> list[str]:
    return [one.strip() for one in next(csv.reader([line], delimiter=delimiter), [])]


def _is_number(text: str) -> bool:
    return bool(re.fullmatch(r"(-?\d+([.,]\d+)?)?", text))


def _meanings(path: Path, titles: list[str]) -> tuple[str, list[int], dict[str, int]] | None:
    def column(names: str) -> int:
        name = next((one for one in names.split() if one in titles), None)
        if titles.count(name or "?") > 1:
            raise InputError(f"{path} has two columns called {name}. Remove or rename one.")
        return titles.index(name) if name else -1

    for convention, names in _BOXES.items():
        if min(box := list(map(column, names))) >= 0:
            columns = {meaning: at for meaning, own in _NAMES.items() if (at := column(own)) >= 0}
            for side in ("width", "height"):  # Where they are not the box's, they are the image's.
                if column(side) not in (-1, *box):
                    columns.setdefault(f"image {side}", column(side))
            return (convention, box, columns) if columns.keys() & {"file", "id"} else None
    return None
