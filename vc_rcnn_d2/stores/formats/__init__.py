"""One module for each layout of features. Importing a module registers it.

Later ones are asked first.
"""

# isort: off
from . import captioning, hdf5, mmf, npy, npz, tsv  # noqa: F401
from . import gqa, lmdb_files, oscar, parquet, vilbert  # noqa: F401
