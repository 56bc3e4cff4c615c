MODEL:
  BACKBONE:
    NAME: build_regnet_fpn
  PROPOSAL_GENERATOR:
    NAME: GroundTruthBoxes
  ROI_HEADS:
    NAME: VCROIHeads
    IN_FEATURES: [p2, p3, p4, p5]
  ROI_BOX_HEAD:
    NAME: FastRCNNConvFCHead
    NUM_FC: 2
    POOLER_RESOLUTION: 7
DATASETS:
  TRAIN: [mine]
