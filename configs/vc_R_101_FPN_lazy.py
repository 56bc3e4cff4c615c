"""The model of vc_R_101_FPN.yaml as a LazyConfig. Set `model.roi_heads.dictionary` to train it."""

from detectron2.config import LazyCall as L
from detectron2.layers import ShapeSpec
from detectron2.modeling import GeneralizedRCNN, ResNet
from detectron2.modeling.backbone import BasicStem
from detectron2.modeling.roi_heads import FastRCNNConvFCHead

from vc_rcnn_d2.modeling import FusedFPN, RegionPooler, VCROIHeads

STAGES = ["res2", "res3", "res4", "res5"]

model = L(GeneralizedRCNN)(
    backbone=L(FusedFPN)(
        bottom_up=L(ResNet)(
            stem=L(BasicStem)(in_channels=3, out_channels=64, norm="FrozenBN"),
            stages=L(ResNet.make_default_stages)(depth=101, stride_in_1x1=True, norm="FrozenBN"),
            out_features=STAGES,
            freeze_at=2,
        ),
        in_features=STAGES,
        out_channels=256,
    ),
    proposal_generator=None,  # L(GroundTruthBoxes)() instead, for the stock data loader.
    roi_heads=L(VCROIHeads)(
        in_features=["p2", "p3", "p4", "p5"],
        box_pooler=L(RegionPooler)(
            output_size=7,
            scales=(1 / 4, 1 / 8, 1 / 16, 1 / 32),
            sampling_ratio=0,
            pooler_type="ROIAlignV2",
        ),
        box_head=L(FastRCNNConvFCHead)(
            input_shape=L(ShapeSpec)(channels=256, height=7, width=7),
            conv_dims=[],
            fc_dims=[1024, 1024],
        ),
        num_classes=80,
        context="intervention",
        attention_dim=512,
        dictionary=None,  # Such as L(Dictionary.load)(path="dictionary.npz").
    ),
    pixel_mean=[103.530, 116.280, 123.675],
    pixel_std=[1.0, 1.0, 1.0],
    input_format="BGR",
)
