"""The parts of the model, as the starts of their state-dict keys."""

BACKBONE = "backbone."
TRUNK = "backbone.bottom_up."
FPN = "backbone.fpn_"
BOX_HEAD = "roi_heads.box_head."
SELF_PREDICTOR = "roi_heads.self_predictor."
CONTEXT_PREDICTOR = "roi_heads.context_predictor."
ATTENTION = f"{CONTEXT_PREDICTOR}intervention."

FEATURE_PARTS = (BACKBONE, BOX_HEAD)
EVERYTHING = ("",)
