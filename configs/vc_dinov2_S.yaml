# Small heads on a frozen DINOv2 ViT-S. Regions are pooled once, and the heads train from that cache.
# The class count comes from the data, and the normalisation and patch size from the trunk.
VERSION: 2
MODEL:
  BACKBONE:
    NAME: build_timm_backbone
  TIMM:
    NAME: timm/vit_small_patch14_dinov2.lvd142m
  PROPOSAL_GENERATOR:
    NAME: PrecomputedProposals
  ROI_HEADS:
    NAME: VCROIHeads
  ROI_BOX_HEAD:
    NAME: RegionHead
    POOLER_RESOLUTION: 3
    FC_DIM: 1024
  VC:
    CONTEXT: presence
    CONTEXT_WEIGHT: 0.2
    ATTENTION_DIM: 128
    PRIOR_CORRECTION: 0.3
    REBUILDING_WEIGHT: 5.0
INPUT: # Both limits are equal, so they set the long side.
  MIN_SIZE_TEST: 448
  MAX_SIZE_TEST: 448
  MIN_SIZE_TRAIN: [392]
  MAX_SIZE_TRAIN: 392
DATALOADER:
  ASPECT_RATIO_GROUPING: False
SOLVER:
  OPTIMIZER: adamw
  EPOCHS: 10
  FEWEST_STEPS: 300
  IMS_PER_BATCH: 32
  BASE_LR: 0.002
  TRUNK_LR_FACTOR: 0.01
  WEIGHT_DECAY: 0.5
  WEIGHT_DECAY_BIAS: 0.0
  LR_SCHEDULER_NAME: WarmupCosineLR
  WARMUP_ITERS: 30
OUTPUT_DIR: output/vc_dinov2_S
