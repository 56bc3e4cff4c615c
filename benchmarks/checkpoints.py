"""Extraction with trained models side by side, each at its own input size.

python -m benchmarks.checkpoints CHECKPOINT ... [--photos DIR]
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

from . import workload
from .extraction import PHOTOGRAPHS, Ours, start
from .race import hardware, print_table, race

BOXES, ROUNDS = 36, 3

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoints", type=Path, nargs="+")
    parser.add_argument("--photos", type=Path, metavar="DIR", help="JPEGs; by default generated")
    arguments = parser.parse_args()
    files = workload.photographs(arguments.photos)
    with tempfile.TemporaryDirectory() as scratch:
        job = workload.write_job(files, Path(scratch, "job"), range(PHOTOGRAPHS // 2), BOXES)
        jobs = dict.fromkeys(range(-1, ROUNDS), job)
        results = race(
            {
                str(one): partial(start, Ours, one, jobs, Path(scratch, str(place)))
                for place, one in enumerate(arguments.checkpoints)
            },
            ROUNDS,
        )
    rows = [
        {"": name, "ms an image": f"{1000 * one.median:.0f}", "peak MB": f"{one.peak_mb:.0f}"}
        for name, one in results.items()
    ]
    print_table(f"{BOXES} boxes; {hardware()}", rows)
