"""Training a model, and what is done with a run."""

from argparse import ArgumentParser
from pathlib import Path

from . import shared
from .shared import command, positive


@command("train and extract on generated scenes")
def demo(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--output",
        type=Path,
        default=Path("output/demo"),
        metavar="DIR",
        help="run again to resume",
    )
    add("--scenes", type=positive, default=1500, metavar="N", help="how many to train on")
    shared.add_config_values(parser)


@command(
    "train or evaluate a model",
    "--config-file vc_dinov2_S.yaml --train-boxes train.json --train-images images --output my-run",
)
def train(parser: ArgumentParser) -> None:
    add = parser.add_argument
    shared.add_recipe(parser)
    shared.add_split(parser, "train")
    shared.add_split(parser, "val")
    shared.add_labels(parser)
    add("--output", metavar="DIR", help="the run's folder (default: the config's OUTPUT_DIR)")
    add("--resume", action="store_true", help="go on from that folder's last checkpoint, if any")
    add("--eval-only", action="store_true", help="evaluate the weights, and do not train")
    shared.add_weights(parser, "the config's MODEL.WEIGHTS")
    shared.add_precision(parser, ("fp32", "bf16"))
    add("--export", type=Path, metavar="PATH", help="end by exporting the model, as `export` does")
    shared.add_processes(parser)
    add("--num-machines", type=positive, default=1, metavar="N", help="each runs this command")
    add("--machine-rank", type=int, default=0, metavar="K", help="this one's place among them")
    add(
        "--dist-url",
        default="auto",
        metavar="URL",
        help="tcp://FIRST_MACHINE:PORT, for several machines",
    )
    shared.add_config_values(parser)


@command("describe a run on one HTML page", "my-run")
def report(parser: ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a training run's folder")
    parser.add_argument("--output", type=Path, metavar="HTML", help="(default: RUN/report.html)")
    moved = parser.add_argument_group("only if the run's data has moved")
    shared.add_split(moved, "train")
    shared.add_split(moved, "val")


@command(
    "write a model as one file, as an ONNX graph, or as a folder for Hugging Face",
    "--weights my-run --output mine.safetensors",
)
def export(parser: ArgumentParser) -> None:
    add = parser.add_argument
    shared.add_weights(parser)
    add("--output", type=Path, required=True, help="a new folder, or a .safetensors or .onnx file")
    add("--format", choices=["safetensors", "onnx"], help="(default: by the suffix)")
    shared.add_labels(parser)
    shared.add_exclusions(parser)


@command(
    "compute the confounder dictionary from a detector or one of our models",
    "--weights my-run --train-boxes train.json --train-images images --output dictionary.npz",
)
def dictionary(parser: ArgumentParser) -> None:
    add = parser.add_argument
    shared.add_weights(parser, required=True)
    add("--config-file", metavar="YAML", help="only for a Faster R-CNN's weights")
    shared.add_split(parser, "train")
    add("--output", type=Path, required=True, help="the .npz to write, for MODEL.VC.DICTIONARY")
    shared.add_precision(parser)
