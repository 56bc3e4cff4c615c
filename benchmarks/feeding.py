"""How many images a second the host can decode and write for a GPU, with the model stubbed out.

python -m benchmarks.feeding [--photos DIR]
"""

import argparse
import tempfile
from contextlib import closing
from pathlib import Path
from resource import RUSAGE_CHILDREN, RUSAGE_SELF, getrusage

import torch

from vc_rcnn_d2 import FeatureExtractor, open_store
from vc_rcnn_d2.data.sources import Pictures
from vc_rcnn_d2.extraction.batch import Batching
from vc_rcnn_d2.extraction.job import fill
from vc_rcnn_d2.stores import FORMATS
from vc_rcnn_d2.stores.writing.job import Job
from vc_rcnn_d2.stores.writing.output import Output
from vc_rcnn_d2.stores.writing.shard import WHOLE
from vc_rcnn_d2.weights import SHIPPED

from . import workload
from .race import hardware, print_table

IMAGES, BOXES = 1500, 36


def processor_seconds() -> list[float]:
    return [sum(getrusage(who)[:2]) for who in (RUSAGE_SELF, RUSAGE_CHILDREN)]


def rates(weights: Path, given: workload.Job, output: Path) -> dict[str, str]:
    extractor = FeatureExtractor.from_checkpoint(weights, device="cpu")
    extractor.batching = Batching(extractor.batching.size_divisibility, 20_000_000, 128)
    extractor.forward = lambda batch: torch.ones(BOXES * len(batch.sizes), 1024)
    source = open_store(given.boxes)
    pictures, before = Pictures.of(source, [given.images]), processor_seconds()
    with closing(Output(output, FORMATS["npy"], WHOLE)) as store:
        fill(job := Job(store, source, pictures.paths), extractor, pictures, workers=1)
        assert job.finish().done == IMAGES
    main, worker = (now - then for now, then in zip(processor_seconds(), before, strict=True))
    return {
        "each decoding core": f"{IMAGES / worker:.0f}",
        "the writing core": f"{IMAGES / main:.0f}",
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, metavar="DIR", help="JPEGs; by default generated")
    files = workload.photographs(parser.parse_args().photos)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        given = workload.write_job(files, folder, range(IMAGES), BOXES)
        workload.write_model("50", 800, folder / "model.pth")
        models = {"shipped": SHIPPED, "ResNets": folder / "model.pth"}
        rows = [{"": name} | rates(one, given, folder / name) for name, one in models.items()]
    print_table(f"Images for each second of processor time; {hardware()}", rows)
