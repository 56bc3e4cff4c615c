# VC R-CNN on a ResNet-FPN. The class count comes from the data, and the pixel normalisation and
# stride position from the weights.
VERSION: 2
MODEL:
  META_ARCHITECTURE: GeneralizedRCNN
  BACKBONE:
    NAME: build_fused_resnet_fpn_backbone
  RESNETS:
    OUT_FEATURES: [res2, res3, res4, res5]
  FPN:
    IN_FEATURES: [res2, res3, res4, res5]
  PROPOSAL_GENERATOR:
    NAME: PrecomputedProposals # No RPN: the boxes are given.
  ROI_HEADS:
    NAME: VCROIHeads
    IN_FEATURES: [p2, p3, p4, p5]
  ROI_BOX_HEAD:
    NAME: FastRCNNConvFCHead
    NUM_FC: 2
    FC_DIM: 1024
    POOLER_RESOLUTION: 7
