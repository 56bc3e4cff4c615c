"""Each writer and reader, and a job of very many images with a tiny model.

python -m benchmarks.stores formats
python -m benchmarks.stores scale [--images 12000 120000] [--format npy]
"""

import argparse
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
    return folder / f"{name}{'.h5' if 'hdf5' in name else '.tsv' if 'tsv' in name else ''}"


def formats(folder: Path, count: int = 500) -> None:
    write_source(folder / "source.tsv", count, rows=36, width=3072)
    rows = []
    for name in FORMATS:
        output, started = output_of(folder, name), time.perf_counter()
        with open(os.devnull, "w") as quiet, redirect_stdout(quiet), redirect_stderr(quiet):
            cli.main(["convert", f"{folder}/source.tsv", f"--output={output}", f"--format={name}"])
        written = time.perf_counter()
        store = open_store(output)
        assert sum(len(store.read(key).features) for key in store.names) == 36 * count
        times = {
            "convert from TSV": written - started,
            "open and read": time.perf_counter() - written,
        }
        rows.append({"": name} | {what: f"{1000 * s / count:.2f}" for what, s in times.items()})
    print_table(f"Milliseconds for an image of 36 × 3072, {count} images; {hardware()}", rows)


def write_tiny_model(path: Path) -> None:
    cfg = load_config("vc_R_18_FPN_scenes.yaml", ["MODEL.DEVICE", "cpu"])
    cfg.MODEL.RESNETS.OUT_FEATURES = cfg.MODEL.FPN.IN_FEATURES = ["res2"]
    cfg.MODEL.ROI_HEADS.IN_FEATURES, cfg.MODEL.ROI_HEADS.NUM_CLASSES = ["p2"], 1
    cfg.MODEL.ROI_BOX_HEAD.FC_DIM, cfg.INPUT.MIN_SIZE_TEST = 16, 32
    save_checkpoint(path, build_model(cfg), Description.of(cfg, ["thing"]))


def timed(*arguments: str) -> tuple[float, float]:
    """A command's seconds and peak megabytes."""
    script = "from vc_rcnn_d2.cli import main; main(); print(open('/proc/self/status').read())"
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, check=True
    )
    return time.perf_counter() - started, int(done.stdout.split(b"VmHWM:")[1].split()[0]) / 1024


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
    parser.add_argument("case", choices=["formats", "scale"])
    parser.add_argument("--images", type=int, nargs="+", default=[12_000, 120_000])
    parser.add_argument("--format", choices=FORMATS, default="npy")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.case == "formats":
            formats(Path(scratch))
        else:
            scale(Path(scratch), options.images, options.format)
