"""`vc-rcnn convert`."""

import argparse
from contextlib import closing
from pathlib import Path

from ..errors import InputError
from ..extraction.job import progress
from ..stores import FORMATS, Joined, open_stores
from ..stores.job import Job
from ..stores.output import Output
from ..stores.shard import WHOLE
from . import outputs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("input", type=Path, nargs="+", metavar="STORE", help="features in any format")
    outputs.add_arguments(parser)
    add("--boxes", type=Path, nargs="+", metavar="SOURCE", help="boxes and sizes that STORE lacks")
    add("--join", type=Path, nargs="+", metavar="BASE", help="base features to put before STORE's")


def run(arguments: argparse.Namespace) -> None:
    store, layout = open_stores(arguments.input), FORMATS[arguments.format]
    base = [open_stores(arguments.join)] if arguments.join else []
    source = Joined(
        store, [*base, store], [open_stores(arguments.boxes)] if arguments.boxes else []
    )
    layout.check_source(source)
    with closing(Output(arguments.output, layout, WHOLE)) as output:
        output.agree_on({"joined": bool(base)})
        job = Job(output, source)
        for key in progress(job.pending, job, "converting"):
            try:
                job.save(source.read(key))
            except InputError as error:
                job.fail(key, str(error))
        outputs.conclude(arguments, job.finish())
