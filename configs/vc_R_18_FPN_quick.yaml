# A minute of training on a CPU, for trying a pipeline out and for ablations over many seeds.
_BASE_: vc_R_50_FPN_cpu.yaml
MODEL:
  WEIGHTS: timm/resnet18.a1_in1k
  BACKBONE:
    FREEZE_AT: 5
  RESNETS:
    DEPTH: 18
  FPN:
    OUT_CHANNELS: 128
INPUT:
  MIN_SIZE_TRAIN: [160]
  MAX_SIZE_TRAIN: 256
  MIN_SIZE_TEST: 160
  MAX_SIZE_TEST: 256
SOLVER:
  IMS_PER_BATCH: 8
  BASE_LR: 0.0005
  WARMUP_ITERS: 20
  MAX_ITER: 400
  CHECKPOINT_PERIOD: 200
OUTPUT_DIR: output/vc_R_18_FPN_quick
