"""The parts of the model, as the starts of their state-dict keys."""

BACKBONE = "backbone."
BOX_HEAD = "roi_heads.box_head."
SELF_PREDICTOR = "roi_heads.self_predictor."
CONTEXT_PREDICTOR = "roi_heads.context_predictor."
REBUILDING = "roi_heads.rebuilding."  # Of use in training only

FEATURE_PARTS = (BACKBONE, BOX_HEAD)
EVERYTHING = ("",)
