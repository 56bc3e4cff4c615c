"""The rows of the paper's table, and our controls."""

from typing import NamedTuple


class Setting(NamedTuple):
    """Stores side by side, by name. With none, a model sees no image."""

    title: str
    stores: tuple[str, ...] = ()
    shuffled: str | None = None  # Comes last, with the rows of other images.

    @property
    def needs(self) -> list[str]:
        return [*self.stores, self.shuffled] if self.shuffled else list(self.stores)


SETTINGS = {
    "obj": Setting("Obj", ("obj",)),
    "only-vc": Setting("Only VC", ("vc",)),
    "det": Setting("+Det", ("obj", "det")),
    "cor": Setting("+Cor", ("obj", "cor")),
    "vc": Setting("+VC", ("obj", "vc")),
    "shuffled-vc": Setting("+VC shuffled", ("obj",), shuffled="vc"),
    "shuffled-obj": Setting("Obj shuffled", shuffled="obj"),
    "blind": Setting("No image"),
}
STORES = {"obj": "base", "vc": "VC", "det": "+Det", "cor": "+Cor"}  # Whose features each name is
