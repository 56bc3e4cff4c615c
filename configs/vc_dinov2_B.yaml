# The same heads on a frozen DINOv2 ViT-B, which does three times the arithmetic.
_BASE_: vc_dinov2_S.yaml
MODEL:
  TIMM:
    NAME: timm/vit_base_patch14_dinov2.lvd142m
OUTPUT_DIR: output/vc_dinov2_B
