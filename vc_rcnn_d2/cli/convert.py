"""`vc-rcnn convert`."""

import argparse
from contextlib import closing
from pathlib import Path

from ..stores import FORMATS, Joined, open_stores
from ..stores.job import Job
from ..stores.output import Output, training_images
from ..stores.shard import WHOLE
from . import options, outputs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, add_paths = parser.add_argument, options.path_lists(parser)
    add("input", type=Path, nargs="+", metavar="STORE", help="features in any format")
    outputs.add_arguments(parser)
    add_paths("--boxes", metavar="SOURCE", help="boxes and sizes that STORE lacks")
    add_paths("--join", metavar="BASE", help="base features to put before STORE's")


def run(arguments: argparse.Namespace) -> None:
    store, layout = open_stores(arguments.input), FORMATS[arguments.format]
    base = [open_stores(arguments.join)] if arguments.join else []
    details = [open_stores(arguments.boxes)] if arguments.boxes else []
    source = Joined(store, [*base, store], details)
    layout.check_source(source)
    with closing(Output(arguments.output, layout, WHOLE)) as output:
        output.agree_on({"joined": bool(base)})
        job = Job(output, source)
        recorded = [training_images(path) for path in arguments.input]
        if all(recorded):
            output.note_training_images(sorted({key for keys in recorded for key in keys or ()}))
        job.save_each(lambda key: None, "converting")
        outputs.conclude(arguments, job.finish())
