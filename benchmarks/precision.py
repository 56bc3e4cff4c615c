"""Self top-1 of a checkpoint on labelled boxes, in each precision."""

import argparse
from pathlib import Path

import numpy as np
import torch

from vc_rcnn_d2 import FeatureExtractor
from vc_rcnn_d2.data.datasets import load_dataset
from vc_rcnn_d2.kernels.precision import native_precision
from vc_rcnn_d2.training.passes import dataset_features
from vc_rcnn_d2.weights import read_weights

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("weights", "train_json", "val_json", "images"):
        parser.add_argument(name, type=Path)
    weights, *files, images = vars(parser.parse_args()).values()
    names = read_weights(weights).description.class_names
    training, validation = (load_dataset(file, [images]).in_classes(names) for file in files)
    classes, exact = np.concatenate([image.classes for image in validation.images]), None
    for precision in dict.fromkeys(["fp32", native_precision(torch.device("cpu")), "int8"]):
        extractor = FeatureExtractor.from_checkpoint(weights, precision, device="cpu")
        if precision == "int8":
            sample = training.images[:: max(1, len(training.images) // 36)][:36]
            extractor.calibrate([one.path for one in sample], [one.boxes for one in sample])
        by_image = dict(dataset_features(extractor, validation))
        features = torch.from_numpy(np.concatenate([by_image[at] for at in sorted(by_image)]))
        exact = features if exact is None else exact
        guesses = extractor.model.roi_heads.self_predictor(features).argmax(1).numpy()
        cosines = torch.cosine_similarity(features, exact)
        print(
            f"{precision}: top-1 {(guesses == classes).mean():.2%}, "
            f"cosine mean {cosines.mean():.5f}, lowest {cosines.min():.5f}"
        )
