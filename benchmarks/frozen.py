"""An epoch of the frozen-trunk recipe over generated regions, at COCO's scale.

python -m benchmarks.frozen [--regions 85000 850000]
"""

import argparse
import multiprocessing
import tempfile
import time
from pathlib import Path

import numpy as np

from vc_rcnn_d2.common.sequences import batched
from vc_rcnn_d2.config import load_config
from vc_rcnn_d2.data.datasets import Dataset, LabelledImage
from vc_rcnn_d2.training import plan_run, train
from vc_rcnn_d2.training.pooled import PooledRegions

from .race import hardware, peak_mb, print_table


def plan(folder: str, regions: int):
    """About seven boxes an image, with COCO's long tail."""
    random, images = np.random.default_rng(0), []
    for place, count in enumerate(random.geometric(1 / 7.25, round(regions / 7.25)).tolist()):
        boxes, classes = np.full((count, 4), place, np.float32), random.zipf(1.5, count) % 80
        images.append(LabelledImage(str(place), "", (640, 480), boxes, classes))
    settings = {"DATALOADER.REGION_CACHE": folder, "OUTPUT_DIR": f"{folder}/run", "SEED": 0}
    settings |= {"INPUT.VIEWS": 1, "SOLVER.EPOCHS": 1, "TEST.SAMPLE_PERIOD": 0}
    cfg = load_config("vc_dinov2_S.yaml", [word for pair in settings.items() for word in pair])
    return plan_run(cfg, Dataset("generated", list(map(str, range(80))), images))


def fill(folder: str, regions: int) -> None:
    run = plan(folder, regions)
    pooled = PooledRegions(run.build_model(), run.cfg)
    rows = np.random.default_rng(0).normal(size=(999, *pooled.shape)).astype(np.float16)
    for shard in batched(run.training.images, 256):
        pooled.cache.add(
            {pooled.digest(one, 0): rows[at : at + len(one.boxes)] for at, one in enumerate(shard)}
        )


def epoch(folder: str, regions: int) -> dict[str, str]:
    run, started = plan(folder, regions), time.perf_counter()
    train(run, brief=True)
    return {
        "regions": str(run.training.class_counts().sum()),
        "cache MB": f"{sum(one.stat().st_size for one in Path(folder).glob('*/*.rows')) / 1e6:.0f}",
        "seconds": f"{time.perf_counter() - started:.0f}",
        "peak MB": f"{peak_mb():.0f}",
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--regions", type=int, nargs="+", default=[85_000, 850_000])
    rows = []
    for count in parser.parse_args().regions:
        with tempfile.TemporaryDirectory() as folder:
            for work in (fill, epoch):  # Each in a process of its own, for its own peak memory
                with multiprocessing.get_context("spawn").Pool(1) as process:
                    row = process.apply(work, (folder, count))
            rows.append(row)
    print_table(f"One epoch from the cache; {hardware()}", rows)
