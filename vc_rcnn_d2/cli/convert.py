"""`vc-rcnn convert`."""

import argparse
from contextlib import closing

from ..common.errors import InputError, listing
from ..stores import FORMATS, Joined, open_stores
from ..stores.conventions import check_box_format
from ..stores.writing.job import Job
from ..stores.writing.output import Output
from ..stores.writing.shard import WHOLE
from ..stores.writing.state import training_images
from . import outputs
from .parser import refuse_idle


def run(arguments: argparse.Namespace) -> None:
    arguments.format = outputs.chosen_format(arguments)
    store, layout = open_stores(arguments.input), FORMATS[arguments.format]
    base, details = [], []
    if arguments.join:
        base = [open_stores(arguments.join, keyed_by=arguments.pair_by)]
    if arguments.boxes:
        details = [open_stores(arguments.boxes, arguments.box_format, arguments.pair_by)]
    else:
        refuse_idle(arguments, "box_format", *["pair_by"] * (not base), because="without --boxes")
    source = Joined(store, [*base, store], details)
    for boxes in details:
        check_box_format(boxes)
        if missing := source.unpaired(boxes):
            raise InputError(
                f"{store} lacks {len(missing)} of the {len(boxes.names)} images of {boxes}. "
                f"Extract them, or give the boxes of just its own images.{listing(missing, 5)}"
            )
    layout.check_source(source)
    with closing(Output(arguments.output, layout, WHOLE)) as output:
        output.agree_on({"joined": bool(base), "base_model": source.model})
        job = Job(output, source)
        recorded = [training_images(path) for path in arguments.input]
        if all(recorded):
            output.note_training_images(sorted({key for keys in recorded for key in keys or ()}))
        job.save_each(lambda key: None, "converting")
        outputs.conclude(arguments, job.finish())
