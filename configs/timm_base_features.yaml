# Base features from any timm trunk: its last layer, averaged over each box. For extraction only,
# with --weights such as timm/vit_small_patch14_dinov2.lvd142m.
VERSION: 2
MODEL:
  BACKBONE:
    NAME: build_timm_backbone
  ROI_BOX_HEAD:
    NAME: MeanOfBins
    POOLER_RESOLUTION: 3
INPUT:
  MIN_SIZE_TEST: 448
  MAX_SIZE_TEST: 448
