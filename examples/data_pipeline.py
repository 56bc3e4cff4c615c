"""Features on the fly: workers decode, and the training process extracts a batch at a time.

python examples/data_pipeline.py model_final.pth BOXES IMAGES
"""

import sys

import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset

from vc_rcnn_d2 import FeatureExtractor
from vc_rcnn_d2.data.images import load_image
from vc_rcnn_d2.data.matching import ImageFolders
from vc_rcnn_d2.stores import open_store


class Photographs(Dataset):
    def __init__(self, boxes, images):
        self.boxes = open_store(boxes)
        self.paths = list(ImageFolders([images]).match(self.boxes.names, boxes).items())

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        key, path = self.paths[index]
        return load_image(path), self.boxes.read(key).boxes


if __name__ == "__main__":
    weights, boxes, images = sys.argv[1:]
    extractor = FeatureExtractor.from_checkpoint(weights)
    for batch in DataLoader(Photographs(boxes, images), 8, num_workers=1, collate_fn=list):
        rows = extractor.extract_many(*zip(*batch, strict=True))
        features = pad_sequence([torch.from_numpy(one) for one in rows], batch_first=True)
        print(tuple(features.shape))  # (images, most boxes, 1024): your model goes here.
