"""Extraction from JPEG file to written features, beside the peers.

python -m benchmarks.extraction [--photos DIR] [--models shipped 50 101] [--cases main cold ...]
"""

import argparse
import os
import tempfile
from collections.abc import Callable, Sequence
from contextlib import closing, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch

from vc_rcnn_d2 import FeatureExtractor, cli
from vc_rcnn_d2.common.choices import DEFAULT_DETECTOR
from vc_rcnn_d2.data.images import image_size
from vc_rcnn_d2.data.matching import ImageFolders
from vc_rcnn_d2.data.preparation import Preparation
from vc_rcnn_d2.data.sources import Pictures
from vc_rcnn_d2.extraction.detections import Selection
from vc_rcnn_d2.extraction.detectors import load_detector
from vc_rcnn_d2.extraction.finding import Finder
from vc_rcnn_d2.extraction.job import fill
from vc_rcnn_d2.extraction.lanes import lane_count
from vc_rcnn_d2.extraction.pictures import DetectedBoxes, ImageList
from vc_rcnn_d2.kernels.precision import native_precision
from vc_rcnn_d2.stores import FORMATS, open_store
from vc_rcnn_d2.stores.writing.job import Job as StoreJob
from vc_rcnn_d2.stores.writing.output import Output
from vc_rcnn_d2.stores.writing.shard import WHOLE
from vc_rcnn_d2.weights import SHIPPED

from . import peers, shipped_peers, workload
from .race import Result, Round, hardware, print_table, race

ON_GPU = torch.cuda.device_count() > 0
PHOTOGRAPHS = 48
HAS_BF16 = native_precision(torch.device("cuda" if ON_GPU else "cpu")) == "bf16"
OTHER_WORK = ("stock R-101", "ours, with the detector")  # Their rows are not the reference's.
# They get fewer images.
SLOW = ("stock", "timm", "ours, Python call", "ours, fp32") if ON_GPU else OTHER_WORK


@dataclass(frozen=True)
class Case:
    title: str
    short_side: int = 800
    boxes: int = 36
    images: int = 3  # In a round, on a CPU


CASES = {
    "main": Case("36 boxes", images=8),
    "small": Case("short side 224, 36 boxes", short_side=224, images=48),
    "1-box": Case("short side 800, 1 box", boxes=1),
    "100-boxes": Case("short side 800, 100 boxes", boxes=100),
    "1000-boxes": Case("short side 800, 1,000 boxes", boxes=1000),
    "cold": Case("ten images from a cold start, in one round", images=10),
}


class Ours:
    """What `vc-rcnn extract` does once its model is loaded."""

    def __init__(self, checkpoint: Path, precision: str = "auto") -> None:
        self.extractor = FeatureExtractor.from_checkpoint(checkpoint, precision)

    def extract(self, job: workload.Job, output: Path) -> None:
        source = open_store(job.boxes)
        pictures = Pictures.of(source, [job.images])
        paths = pictures.paths
        if self.extractor.precision == "int8" and self.extractor.agreement is None:
            boxes = [source.read(key).boxes for key in paths]
            self.extractor.calibrate(list(paths.values()), boxes)
        with closing(Output(output, FORMATS["npy"], WHOLE)) as store:
            writing = StoreJob(store, source, paths)
            fill(writing, self.extractor, pictures)
            assert not writing.finish().failures


class Shipped(Ours):
    def __init__(self, checkpoint: Path, precision: str = "auto") -> None:
        super().__init__(SHIPPED, precision)


class Compiled(Shipped):
    """To find out whether `torch.compile` pays on a GPU. The warm-up bears its cost."""

    def __init__(self, checkpoint: Path) -> None:
        super().__init__(checkpoint)
        for block in self.extractor.model.backbone.model.blocks:
            block.compile(dynamic=True)


class Detecting(Shipped):
    def __init__(self, checkpoint: Path) -> None:
        super().__init__(checkpoint)
        self.detector = load_detector(DEFAULT_DETECTOR, None, self.extractor.device)
        self.detector.fingerprint = lambda: ""  # Once for a job, and not for each round

    def extract(self, job: workload.Job, output: Path) -> None:
        images, boxes = ImageList(ImageFolders([job.images])), Path(f"{output}_boxes")
        finder = Finder(self.detector, Selection(36, 36), images)
        with (
            finder.begin(boxes, {}, self.extractor.precision),
            closing(Output(output, FORMATS["npy"], WHOLE)) as store,
        ):
            writing = StoreJob(store, DetectedBoxes(images, boxes), images.paths)
            fill(writing, self.extractor, Pictures(images.paths), finder=finder)
            assert not writing.finish().failures


class OneCall(Ours):
    def extract(self, job: workload.Job, output: Path) -> None:
        output.mkdir(parents=True)
        for key in job.ids():
            boxes = np.load(job.boxes / f"{key}.npy")
            np.save(output / f"{key}.npy", self.extractor(job.images / f"{key}.jpg", boxes))


@dataclass
class Command:
    checkpoint: Path

    def extract(self, job: workload.Job, output: Path) -> None:
        flags = {
            "weights": self.checkpoint,
            "images": job.images,
            "boxes": job.boxes,
            "output": output,
        }
        cli.main(["extract", *(f"--{flag}={value}" for flag, value in flags.items())])


def both_ways(name: str, peer: Callable) -> dict[str, Callable[[Path], object]]:
    """A peer may gain as much as we do from an image on each core."""
    return {name: peer, f"{name}, in lanes": partial(peer, lanes=lane_count(PHOTOGRAPHS))}


def shipped_contenders() -> dict[str, Callable[[Path], object]]:
    """The first is the reference. The checkpoint that they are given is an R-101."""
    chosen = {"timm": shipped_peers.Timm}
    for name, peer in {
        "OpenVINO": shipped_peers.OpenVino,
        "onnxruntime": shipped_peers.OnnxRuntime,
    }.items():
        chosen |= both_ways(name, peer) if not ON_GPU and find_spec(name.lower()) else {}
    chosen["ours"] = Shipped
    if ON_GPU:
        chosen["ours, compiled"] = Compiled
    else:
        for other in ["fp32"] * HAS_BF16 + ["int8"]:
            chosen[f"ours, {other}"] = partial(Shipped, precision=other)
    return chosen | dict(zip(OTHER_WORK, (peers.Stock, Detecting), strict=True))


def resnet_contenders(case: str) -> dict[str, Callable[[Path], object]]:
    chosen = {"stock": peers.Stock, "stock, tuned": peers.Tuned}
    if not ON_GPU and find_spec("openvino"):
        if HAS_BF16:
            chosen |= both_ways("OpenVINO bf16", partial(peers.OpenVino, precision="bf16"))
        if case == "main" or not HAS_BF16:
            chosen |= both_ways("OpenVINO fp32", partial(peers.OpenVino, precision="f32"))
    chosen["ours"] = Command if case == "cold" else Ours
    if case == "main":
        chosen["ours, Python call"] = OneCall
        for other in ["fp32"] * HAS_BF16 + ["fp16" if ON_GPU else "int8"]:
            chosen[f"ours, {other}"] = partial(Ours, precision=other)
    return chosen


def start(build: Callable, checkpoint: Path, jobs: dict[int, workload.Job], output: Path) -> Round:
    extractor = build(checkpoint)

    def do_round(number: int) -> int:
        if number not in jobs:
            return 1
        with open(os.devnull, "w") as quiet, redirect_stderr(quiet), redirect_stdout(quiet):
            extractor.extract(jobs[number], output / str(number))
        return len(os.listdir(jobs[number].boxes))

    return do_round


def write_jobs(
    files: list[Path], folder: Path, name: str, rounds: int, slow: bool, is_shipped: bool
) -> dict[int, workload.Job]:
    """Warm-up meets every image size that the rounds will. Each round has its own images."""
    case = CASES[name]
    count = case.images
    if name == "cold":
        return {0: workload.write_job(files, folder, range(count), case.boxes)}
    if is_shipped and not slow:  # So that its rounds last about as long as a ResNet's
        count *= 3
    if ON_GPU:  # Every photograph equally often; the slow contenders just get fewer repeats.
        count = PHOTOGRAPHS * (12 if slow or case.boxes > 100 else 384 if is_shipped else 128)
    spans: dict[int, Sequence[int]] = {
        number: range(number * count, (number + 1) * count) for number in range(rounds)
    }
    spans[-1] = spans[0] if ON_GPU else one_of_each_size(files[: rounds * count], case)
    return {
        number: workload.write_job(files, folder / str(number), span, case.boxes)
        for number, span in spans.items()
    }


def one_of_each_size(photographs: list[Path], case: Case) -> list[int]:
    resize = Preparation(case.short_side, round(case.short_side * 1333 / 800)).resized
    if case.short_side < 800:  # These are batched, and each batch size counts too.
        return list(range(len(photographs)))
    sizes = (tuple(-(-side // 32) for side in resize(image_size(path))) for path in photographs)
    return list({size: number for number, size in enumerate(sizes)}.values())


def accuracy(output: Path, reference: Path) -> dict[str, str]:
    if output.name in OTHER_WORK:
        return {"cosine: mean, lowest": "", "worst relative L2": ""}
    names = [path.relative_to(reference) for path in sorted(reference.glob("[0-9]*/*.npy"))]
    names = [name for name in names if (output / name).exists()]
    found, wanted = (
        np.concatenate([np.load(folder / name) for name in names]).astype(np.float64)
        for folder in (output, reference)
    )
    norms = np.linalg.norm(wanted, axis=1)
    cosines = (found * wanted).sum(1) / np.linalg.norm(found, axis=1) / norms
    return {
        "cosine: mean, lowest": f"{cosines.mean():.5f}, {cosines.min():.5f}",
        "worst relative L2": f"{(np.linalg.norm(found - wanted, axis=1) / norms).max():.0e}",
    }


def run_case(arguments: argparse.Namespace, model: str, name: str, folder: Path) -> None:
    checkpoint = folder / "model.pth"
    is_shipped, files = model == "shipped", workload.photographs(arguments.photos)
    title = workload.write_model("101" if is_shipped else model, CASES[name].short_side, checkpoint)
    title = "The shipped model" if is_shipped else title
    builders = shipped_contenders() if is_shipped else resnet_contenders(name)
    base = next(iter(builders))
    builders = {
        who: builders[who] for who in builders if who in (base, *(arguments.only or builders))
    }
    if any(who.startswith(("OpenVINO", "onnx")) for who in builders):
        (shipped_peers.write_graph if is_shipped else peers.OpenVino.convert)(checkpoint)
    rounds = 1 if name == "cold" else arguments.rounds
    jobs = {
        slow: write_jobs(files, folder / f"jobs-{slow}", name, rounds, slow, is_shipped)
        for slow in (False, True)
    }
    results = race(
        {
            who: partial(start, build, checkpoint, jobs[who in SLOW], folder / who)
            for who, build in builders.items()
        },
        rounds,
    )
    reference = folder / base
    if ON_GPU and not is_shipped:  # As it comes, stock rounds its convolutions' inputs to TF32.
        torch.backends.cudnn.allow_tf32, reference = False, folder / "exact"
        peers.Stock(checkpoint).extract(jobs[True][0], reference / "0")
    if name == "cold":
        for result in results.values():
            result.seconds = [result.seconds[0] + result.start_up / CASES[name].images]
    rows = [
        {"": who, **timings(result, results), **accuracy(folder / who, reference)}
        for who, result in results.items()
    ]
    print_table(f"{title}, {CASES[name].title}; {hardware()}", rows)


def timings(result: Result, results: dict[str, Result]) -> dict[str, str]:
    best = min((results[who] for who in results if "ours" not in who), key=lambda one: one.median)
    bases = [who for who in results if who in ("timm", "stock", "stock R-101")]
    memory = f"{result.peak_mb:.0f}" + (f" + {result.peak_gpu_mb:.0f} GPU" if ON_GPU else "")
    speed = (
        {"images a second": f"{1 / result.median:.0f}"}
        if ON_GPU
        else {"ms an image": f"{1000 * result.median:.0f}"}
    )
    return {
        **speed,
        **{f"× {who}": result.speed_against(results[who]) for who in bases},
        "× best peer": result.speed_against(best),
        "peak MB": memory,
        "start-up s": f"{result.start_up:.1f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    workload.add_arguments(parser)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--only", nargs="+", metavar="NAME", help="contenders, besides the first")
    arguments = parser.parse_args()
    if not ON_GPU and not find_spec("openvino"):
        print("OpenVINO is left out: `pip install openvino` adds it.")
    for model, name in workload.pairings(arguments, "main"):
        with tempfile.TemporaryDirectory() as folder:
            run_case(arguments, model, name, Path(folder))


if __name__ == "__main__":
    main()
