"""Estimating a model's tables, from its training images or from a larger file of labels."""

import logging
from collections.abc import Sequence
from pathlib import Path

from ..common.errors import InputError, listing
from ..confounders.counting import intervene
from ..confounders.tables import Tables
from ..data.datasets import Dataset
from ..data.exclusion import bare_name, listed_in
from ..stores import open_labelled

logger = logging.getLogger(__name__)

_MOST_CLASSES = 2500  # Beyond this, the tables would take hours and outweigh the model.


def tables_of(dataset: Dataset) -> Tables | None:
    if len(dataset.class_names) > _MOST_CLASSES:
        logger.warning(
            f"With over {_MOST_CLASSES} classes, the model gets no tables for `predict`."
        )
        return None
    labels = (image.classes.tolist() for image in dataset.images)
    return intervene(labels, dataset.class_names).tables(dataset.class_names)


def tables_from(
    source: Path,
    class_names: Sequence[str],
    validation: Sequence[Dataset],
    exclusions: Sequence[Path],
) -> Tables:
    """Adjusted for all of the source's classes, whether or not the model has them."""
    store = open_labelled(source, split="train")
    if lacking := [name for name in class_names if name not in store.class_names]:
        raise InputError(
            f"{source} lacks some of the model's classes. Name them alike:{listing(lacking)}"
        )
    # There are no pictures to compare, so sharing an id or a name is enough to stay out.
    held_out = {
        name
        for one in validation
        for image in one.images
        for name in (image.key, bare_name(image.path))
    }
    tests = [listed_in(path, store.names.keys()) for path in exclusions]
    tests.append(lambda key, file: key in held_out or bare_name(file) in held_out)
    labels = [
        classes[classes >= 0].tolist()
        for key, classes in store.classes(store.class_names).items()
        if not any(is_out(key, store.names[key] or key) for is_out in tests)
    ]
    if not labels:
        raise InputError(f"Every image of {source} is a validation image or excluded. Give others.")
    logger.info(f"The tables come from {len(labels):,} of the {len(store):,} images of {source}.")
    return intervene(labels, store.class_names).tables(class_names)
