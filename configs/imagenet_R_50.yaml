# Base features for users who have none: an ImageNet ResNet's last stage, averaged over each box.
# For extraction only, with --weights such as timm/resnet50.tv_in1k.
VERSION: 2
MODEL:
  BACKBONE:
    NAME: build_fused_resnet_backbone
  RESNETS:
    OUT_FEATURES: [res5]
  ROI_HEADS:
    IN_FEATURES: [res5]
  ROI_BOX_HEAD:
    NAME: MeanOfBins
    POOLER_RESOLUTION: 7
INPUT:
  MIN_SIZE_TEST: 448
  MAX_SIZE_TEST: 747
