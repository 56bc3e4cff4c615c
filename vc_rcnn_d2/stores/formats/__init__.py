"""One module for each layout of features. Importing a module registers it."""

from . import captioning, hdf5, mmf, npy, npz, tsv  # noqa: F401
