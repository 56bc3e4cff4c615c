"""Which record of one store is which of another: the same id, or the same picture's name."""

from collections import Counter
from collections.abc import Callable
from itertools import islice

from ..common.errors import InputError, listing
from .keys import bare_stem, key_of_name, trailing_number
from .store import Store

PAIRINGS = ("id", "name")
_IMAGES_TRIED = 200

Pairing = dict[str, str]


def pair_keys(
    primary: Store, other: Store, fits: Callable[[str, str], bool]
) -> Callable[[str], str]:
    """How `other` spells the keys of `primary`. `fits` tells if two records can be one image's.

    One rule serves for all images, so that one image's id is never taken for another's name.
    """
    has_all = primary.names.keys() <= other.names.keys()
    is_named = any(primary.names.values()) or any(other.names.values())
    if primary is other or (has_all and (other.keyed_by == "id" or not is_named)):
        return str
    found = {"id": _by_id(primary, other), "name": _by_name(primary, other)}
    found = {how: pairs for how, pairs in found.items() if pairs and other.keyed_by in (None, how)}
    if not found:
        theirs = listing(list(other.names)[:3])
        raise InputError(f"{primary} and {other} share no image. The latter has:{theirs}")
    pairs = _choose(primary, other, found, fits) if len(found) > 1 else found.popitem()[1]
    return lambda key: pairs.get(key, "")


def _choose(
    primary: Store, other: Store, found: dict[str, Pairing], fits: Callable[[str, str], bool]
) -> Pairing:
    by_id, by_name = found["id"], found["name"]
    larger, smaller = sorted(found.values(), key=len, reverse=True)
    contested = [key for key in larger if smaller.get(key, larger[key]) != larger[key]]
    if not contested or len(smaller) < len(larger) == len(primary.names):
        return larger
    # Where both sides name their pictures, an id that joins two names is not the same image.
    if all(primary.names[key] and other.names[by_id[key]] for key in contested):
        return by_name
    possible = [
        pairs
        for pairs in found.values()
        if all(fits(key, pairs[key]) for key in islice(contested, _IMAGES_TRIED))
    ]
    if len(possible) == 1:
        return possible[0]
    key = contested[0]
    raise InputError(
        f"{other} can be paired with {primary} in two ways. Image {key} would take its record "
        f"{by_id[key]} by id, and its record {by_name[key]} by the picture's name. Say which is "
        "right, with --pair-by id or --pair-by name."
    )


def _by_id(primary: Store, other: Store) -> Pairing:
    """As they are, or as the bare numbers that some formats reduce them to."""
    same = {key: key for key in primary.names if key in other.names}
    if len(same) == len(primary.names):
        return same
    numbers = {key: str(trailing_number(key)) for key in primary.names}
    by_number = _one_to_one({key: own for key, own in numbers.items() if own in other.names})
    return max(same, by_number, key=len)


def _by_name(primary: Store, other: Store) -> Pairing:
    theirs = {stem: key for key, stem in _one_to_one(_stems(other)).items()}
    return {
        key: theirs[stem] for key, stem in _one_to_one(_stems(primary)).items() if stem in theirs
    }


def _stems(store: Store) -> dict[str, str]:
    return {key: key_of_name(bare_stem(name or key)) for key, name in store.names.items()}


def _one_to_one(pairs: Pairing) -> Pairing:
    uses = Counter(pairs.values())
    return {key: value for key, value in pairs.items() if uses[value] == 1}
