"""Each writer and reader, and a job of very many images with a tiny model.

python -m benchmarks.stores formats
python -m benchmarks.stores sources
python -m benchmarks.stores scale [--images 12000 120000] [--format npy]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
from detectron2.modeling import build_model
from PIL import Image

from vc_rcnn_d2 import cli
from vc_rcnn_d2.config import load_config
from vc_rcnn_d2.stores import FORMATS, Record, open_store
from vc_rcnn_d2.stores.keys import scattered
from vc_rcnn_d2.weights import Description, save_checkpoint

from .race import hardware, print_table


def write_source(path: Path, count: int, rows: int, width: int) -> None:
    random = np.random.default_rng(0)
    boxes = np.sort(random.uniform(2, 30, (rows, 2, 2)), 1).reshape(rows, 4)
    labels = dict.fromkeys(FORMATS["tsv10"].needs[2:], np.ones(rows))
    features = random.random((rows, width))
    records = (Record(str(key), boxes, features, (32, 32), extras=labels) for key in range(count))
    FORMATS["tsv10"].write([path], records, count)


def output_of(folder: Path, name: str) -> Path:
    return folder / name / f"out{next(iter(getattr(FORMATS[name], 'suffixes', ())), '')}"


def formats(folder: Path, count: int = 500) -> None:
    write_source(folder / "source.tsv", count, rows=36, width=3072)
    rows = []
    for name in FORMATS:
        output, started = output_of(folder, name), time.perf_counter()
        with open(os.devnull, "w") as quiet, redirect_stdout(quiet), redirect_stderr(quiet):
            cli.main(["convert", f"{folder}/source.tsv", f"--output={output}", f"--format={name}"])
        written = time.perf_counter()
        store = open_store(output)
        assert sum(len(store.read(key).features) for key in scattered(store.names)) == 36 * count
        times = {
            "convert from TSV": written - started,
            "open and read at random": time.perf_counter() - written,
        }
        rows.append({"": name} | {what: f"{1000 * s / count:.2f}" for what, s in times.items()})
    print_table(f"Milliseconds for an image of 36 × 3072, {count} images; {hardware()}", rows)


def write_tiny_model(path: Path) -> None:
    cfg = load_config("vc_R_18_FPN_scenes.yaml", ["MODEL.DEVICE", "cpu"])
    cfg.MODEL.RESNETS.OUT_FEATURES = cfg.MODEL.FPN.IN_FEATURES = ["res2"]
    cfg.MODEL.ROI_HEADS.IN_FEATURES, cfg.MODEL.ROI_HEADS.NUM_CLASSES = ["p2"], 1
    cfg.MODEL.ROI_BOX_HEAD.FC_DIM, cfg.INPUT.MIN_SIZE_TEST = 16, 32
    save_checkpoint(path, build_model(cfg), Description.of(cfg, ["thing"]))


def timed(
    *arguments: str, script: str = "from vc_rcnn_d2.cli import main; main()"
) -> tuple[float, float]:
    """A command's seconds and peak megabytes."""
    script += "; print(open('/proc/self/status').read())"
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, check=True
    )
    return time.perf_counter() - started, int(done.stdout.split(b"VmHWM:")[1].split()[0]) / 1024


def write_open_images(path: Path, rows: int = 14_600_000) -> None:
    random = np.random.default_rng(0)
    corners = np.sort(random.random((9973, 2, 2)), 2).reshape(-1, 4)
    ends = [
        ",xclick,/m/0{:04x},1,{:f},{:f},{:f},{:f},0,1,0,0,0\n".format(random.integers(600), *own)
        for own in corners
    ]
    with open(path, "w") as file:
        file.write("ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,")
        file.write("IsOccluded,IsTruncated,IsGroupOf,IsDepiction,IsInside\n")
        file.writelines(f"{int(row / 8.38):016x}{ends[row % len(ends)]}" for row in range(rows))


def write_coco(path: Path, images: int = 118_287, boxes: int = 860_001) -> None:
    random = np.random.default_rng(0)
    masks = [
        json.dumps(random.uniform(0, 480, (1, 58)).round(2).tolist()).replace(" ", "")
        for _ in range(997)
    ]
    listed = [
        {"id": one, "file_name": f"{one:012}.jpg", "width": 640, "height": 480}
        for one in range(images)
    ]
    categories = [{"id": one, "name": f"class {one}"} for one in range(80)]
    with open(path, "w") as file:
        file.write(
            json.dumps({"images": listed, "categories": categories})[:-1] + ', "annotations": ['
        )
        for row in range(boxes):
            own = {
                "area": 702.1,
                "iscrowd": 0,
                "image_id": row * 7919 % images,
                "category_id": row % 80,
                "id": row,
                "bbox": [47.07, 39.93, 38.65, 28.67],
            }
            file.write(
                f'{"," * bool(row)}{{"segmentation": {masks[row % 997]}, {json.dumps(own)[1:]}'
            )
        file.write("]}")


def sources(folder: Path) -> None:
    """Opening generated files of the sizes of Open Images' and COCO's training sets."""
    os.environ["XDG_CACHE_HOME"], rows = str(folder), []
    for name, write in {"train-bbox.csv": write_open_images, "instances.json": write_coco}.items():
        write(path := folder / name)
        rows.append({"": name, "MB": f"{path.stat().st_size / 1e6:.0f}"})
        script = f"import vc_rcnn_d2; vc_rcnn_d2.open_store('{path}').first()"
        for when in ("first", "later"):
            seconds, peak = timed(script=script)
            rows[-1] |= {f"{when}: seconds": f"{seconds:.1f}", f"{when}: peak MB": f"{peak:.0f}"}
    print_table(f"Opening a source; {hardware()}", rows)


def scale(folder: Path, counts: list[int], name: str) -> None:
    write_tiny_model(folder / "model.pth")
    Image.new("RGB", (32, 32), "grey").save(folder / "image.jpg")
    rows = []
    for count in counts:
        (images := folder / str(count)).mkdir()
        for key in range(count):
            (images / f"{key}.jpg").symlink_to(folder / "image.jpg")
        write_source(images / "boxes.tsv", count, rows=4, width=256)
        flags = {"weights": folder / "model.pth", "images": images, "boxes": images / "boxes.tsv"}
        flags |= {"output": output_of(folder / f"out{count}", name), "format": name}
        job = ["extract", "--join", *(f"--{flag}={value}" for flag, value in flags.items())]
        (seconds, peak), (resumed, _) = timed(*job), timed(*job)
        figures = {
            "images": count,
            "seconds": seconds,
            "peak MB": peak,
            "seconds to resume": resumed,
        }
        rows.append(
            {what: f"{value:.{int('seconds' in what)}f}" for what, value in figures.items()}
        )
    print_table(f"A tiny model, TSV joined to {name}; {hardware()}", rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=["formats", "sources", "scale"])
    parser.add_argument("--images", type=int, nargs="+", default=[12_000, 120_000])
    parser.add_argument("--format", choices=FORMATS, default="npy")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.case == "formats":
            formats(Path(scratch))
        elif options.case == "sources":
            sources(Path(scratch))
        else:
            scale(Path(scratch), options.images, options.format)
