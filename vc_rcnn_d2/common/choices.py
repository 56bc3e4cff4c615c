"""Names and defaults that --help shows, kept apart so that it need not import torch."""

from pathlib import Path

FLOATING = ("fp32", "bf16", "fp16")
PRECISIONS = (*FLOATING, "int8")
DEFAULT_DETECTOR = "facebook/detr-resnet-50"
SURE = 0.9  # DETR's scores are near 0 or 1, and a label should be right more often than a region.
RECIPES = Path(__file__).parent.with_name("configs")
PAPERS_VARIANTS = ["det", "cor", "vc", "ncc"]
VARIANT_NAMES = [*PAPERS_VARIANTS, "presence", "backdoor"]
