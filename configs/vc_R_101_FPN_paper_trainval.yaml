# The paper's exact data, which holds captioning's test images and VQA's validation images.
_BASE_: vc_R_101_FPN.yaml
DATASETS:
  TRAIN: [coco_2014_train, coco_2014_val]
OUTPUT_DIR: output/vc_R_101_FPN_paper_trainval
