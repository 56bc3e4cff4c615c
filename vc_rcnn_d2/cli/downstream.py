"""`vc-rcnn downstream`."""

import argparse
from dataclasses import replace

from ..common.devices import reuse_freed_memory
from ..common.errors import InputError
from ..common.files import read_json
from ..downstream.comparison import Comparison
from ..downstream.hallucination import COCO_WORDS, Chair
from ..downstream.pictures import Pictures
from ..downstream.presets import PRESETS, Preset
from ..downstream.settings import SETTINGS, STORES
from ..downstream.task import Task
from ..downstream.vqa import Answering, read_questions
from ..stores import Joined, open_labelled, open_stores
from ..stores.annotations import karpathy
from . import options
from .parser import refuse_idle


def run(arguments: argparse.Namespace) -> None:
    stores = {name: open_stores([path]) for name in STORES if (path := getattr(arguments, name))}
    lacking = {name: set(setting.needs) - stores.keys() for name, setting in SETTINGS.items()}
    settings = arguments.settings or [name for name in SETTINGS if not lacking[name]]
    for name in settings:
        if lacking[name]:
            raise InputError(f"The setting {name} needs --{min(lacking[name])}.")
    used = {name for setting in settings for name in SETTINGS[setting].needs}
    refuse_idle(arguments, *stores.keys() - used - {"obj"}, because="by these --settings")
    if not (shown := [name for name in ("obj", "vc") if name in settings]):
        refuse_idle(arguments, "images", because="without the setting obj or vc")
    task, seeds, pictures = _task(arguments), options.seeds(arguments), None
    if arguments.images:
        details = [open_stores(arguments.boxes, keyed_by="id")] if arguments.boxes else []
        boxes = Joined(stores["obj"], [stores["obj"]], details)
        pictures = Pictures(boxes, list(task.test), arguments.images)
    else:
        refuse_idle(arguments, "boxes", because="without --images")

    chair = None
    if arguments.labels:
        chair = Chair(
            open_labelled(arguments.labels), task.test, arguments.object_words or COCO_WORDS
        )
    else:
        refuse_idle(arguments, "object_words", because="without --labels")

    reuse_freed_memory()
    comparison = Comparison(
        task,
        arguments.model,
        {name: one for name, one in stores.items() if name in used},
        arguments.output,
        chair,
    )
    print(comparison.run(settings, seeds))
    if pictures:
        pictures.draw(comparison, shown, seeds[0])
    also = ", and attention pictures," if pictures else ""
    print(f"Wrote each run's model, results.json and scores.json{also} to {comparison.folder}")
    if shown and not pictures:
        print("Next: the same command with --images DIR draws what each model attends to.")


def _preset(arguments: argparse.Namespace) -> Preset:
    preset = PRESETS[arguments.preset][arguments.model]
    changes = dict(change.partition("=")[::2] for change in arguments.set)
    try:
        typed = {field: type(getattr(preset, field))(value) for field, value in changes.items()}
        return replace(preset, **typed)
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f"--set does not fit ({error}). It changes {preset}.") from error


def _task(arguments: argparse.Namespace) -> Task:
    preset = _preset(arguments)
    if arguments.model in ("updown-vqa", "mcan"):
        refuse_idle(arguments, "karpathy_split", "labels", because="for VQA")
        return Answering(read_questions(arguments.train), read_questions(arguments.test), preset)

    from ..downstream.captioning import Captioning, read_captions  # Needs an optional package.

    training = read_captions(arguments.train, karpathy.TRAINING)
    if "karpathy_split" in arguments.given and all(
        "annotations" in read_json(one) for one in arguments.test
    ):
        refuse_idle(arguments, "karpathy_split", because="for COCO caption files")
    return Captioning(training, read_captions(arguments.test, [arguments.karpathy_split]), preset)
