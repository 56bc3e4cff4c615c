"""One module for each format of boxes and labels. Importing a module registers it."""

from . import coco, label_lines, proposals  # noqa: F401
