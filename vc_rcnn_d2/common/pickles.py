"""Reading pickles without running them."""

import pickle
from typing import IO, Any

import numpy as np


class _PlainUnpickler(pickle.Unpickler):
    _NUMPY = {"_reconstruct", "_frombuffer", "scalar"}
    _PLAIN = {
        ("_codecs", "encode"),
        ("__builtin__", "bytes"),
        ("collections", "OrderedDict"),
        ("numpy", "dtype"),
        ("numpy", "ndarray"),
    }

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("detectron2.structures.boxes", "BoxMode"):
            return int
        if module.startswith(("numpy.core.", "numpy._core.")) and name in self._NUMPY:
            return {
                "_reconstruct": np.empty(0).__reduce__()[0],
                "_frombuffer": np.empty(0).__reduce_ex__(5)[0],
                "scalar": np.float32().__reduce__()[0],
            }[name]
        if (module, name) in self._PLAIN:
            return super().find_class(module, name)
        raise pickle.UnpicklingError(
            f"it would run code, {module}.{name}; only arrays and plain values are loaded"
        )


def unpickle(file: IO[bytes]) -> Any:
    """Load arrays and plain values, Python 2's included, and refuse anything else."""
    return _PlainUnpickler(file, encoding="latin1").load()
