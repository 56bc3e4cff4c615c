"""One module for each format of boxes and labels. Importing a module registers it.

Later ones are asked first.
"""

# isort: off
from . import coco, label_lines, proposals  # noqa: F401
from . import csv_boxes, open_images, yolo, voc, vcr, visual_genome  # noqa: F401
