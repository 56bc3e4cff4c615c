"""One self-contained HTML page for a training run."""

import base64
import io
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure
from torch import Tensor

from ..common.errors import InputError
from ..common.figures import png
from ..common.files import read_json, write_text
from ..confounders.graphs import Graph
from ..confounders.tables import LIMITS
from ..data.datasets import Dataset
from ..data.images import load_image
from ..data.scenes import TELLING_PAIRS
from ..extraction import FeatureExtractor
from ..modeling import family_of
from ..training.checkpoints import last_checkpoint
from ..training.tables import tables_of
from ..weights import load_trained
from . import figures
from .inspection import Inspection, inspect

_INSPECTED, _PHOTOGRAPHS, _BOXES_SHOWN = 48, 6, 8


def write_report(
    run: Path, training: Dataset, shown: Dataset, output: Path, graph: Graph | None = None
) -> None:
    """Takes its photographs from `shown`. `graph` is the data's true one, where that is known."""
    checkpoint = last_checkpoint(run)
    if checkpoint is None:
        raise InputError(f"{run} holds no checkpoint. Give a training run's --output.")
    trained = load_trained(checkpoint)
    assert trained.description is not None
    names = trained.description.class_names
    extractor = FeatureExtractor(trained.model, trained.cfg)

    images = [image for image in shown.in_classes(names).images if len(image.boxes)][:_INSPECTED]
    # Several classes in few boxes make the most readable examples.
    images.sort(key=lambda one: (len(one.boxes) > _BOXES_SHOWN, -len(set(one.classes))))
    inspections = inspect(extractor, images, _PHOTOGRAPHS)
    tables = trained.tables or tables_of(training.in_classes(names))
    moves = tables.largest_moves(names, 8) if tables else []
    truth = []
    if graph and tables:
        moves = [tables.pair(names, *map(names.index, pair)) for pair in TELLING_PAIRS]
        truth = [graph.true_effects()[names.index(one.x), names.index(one.y)] for one in moves]
    results = _results(run)
    counts = dict(zip(names, trained.description.class_counts, strict=False))
    by_class = {key.removeprefix("top1-"): top1 for key, top1 in results.get("classes", {}).items()}
    best_first = sorted(by_class, key=lambda name: -by_class[name])
    metrics = _metrics(run)
    losses = figures.curves(metrics, {"loss_self": "self", "loss_context": "context"}, "loss")
    accuracy = figures.curves(metrics, {"self_accuracy": "self top-1"}, "training accuracy")

    template = Path(__file__).with_name("report.jinja").read_text(encoding="utf-8")
    page = jinja2.Template(template, autoescape=True, undefined=jinja2.StrictUndefined).render(
        title=run.resolve().name,
        backbone=family_of(trained.cfg).title(trained.cfg),
        objective=trained.cfg.MODEL.VC.CONTEXT,
        class_count=len(names),
        image_count=len(training.images),
        results=results,
        classes=[(name, by_class[name], counts.get(name, 0)) for name in best_first],
        losses=_inline(losses),
        accuracy=_inline(accuracy),
        limits=LIMITS,
        counted=int(tables.images) if tables else 0,
        moves=moves,
        effects=_inline(figures.effects_figure(moves, truth)) if moves else None,
        photographs=[
            _photograph(one, names, extractor.preparation.use_exif) for one in inspections
        ],
    )
    write_text(output, page)


def _results(run: Path) -> dict[str, Any]:
    """Those of the first validation set."""
    results = read_json(run / "results.json") if (run / "results.json").exists() else {}
    return results if "self" in results else next(iter(results.values()), {})


def _metrics(run: Path) -> list[dict[str, float]]:
    entries = []
    with suppress(FileNotFoundError):
        for line in (run / "metrics.json").read_text().splitlines():
            with suppress(ValueError):  # A killed run may leave half a line.
                entries.append(json.loads(line))
    return entries


def _data_address(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _inline(figure: Figure) -> str:
    return _data_address(png(figure), "png")


def _photograph(inspection: Inspection, names: list[str], use_exif: bool) -> dict[str, Any]:
    image = inspection.image
    picture, buffer = load_image(image.path, image.size, use_exif), io.BytesIO()
    per_cent = (100 * image.boxes / np.tile(image.size or picture.size, 2)).clip(0, 100)
    picture.thumbnail((640, 640))
    picture.save(buffer, "jpeg", quality=88)

    def top(chances: Tensor, row: int, count: int) -> list[tuple[str, float]]:
        values, numbers = chances[row].topk(min(count, len(names)))
        ranked = zip(numbers.tolist(), values.tolist(), strict=True)
        return [(names[number], chance) for number, chance in ranked if chance >= 0.005]

    return {
        "name": Path(image.path).name,
        "address": _data_address(buffer.getvalue(), "jpeg"),
        "headings": list(inspection.context),
        "more": max(0, len(image.boxes) - _BOXES_SHOWN),
        "boxes": [
            {
                "corners": per_cent[row].tolist(),
                "label": names[image.classes[row]],
                "predictions": [
                    top(inspection.own_class, row, 1),
                    *(top(chances, row, 3) for chances in inspection.context.values()),
                ],
            }
            for row in range(min(len(image.boxes), _BOXES_SHOWN))
        ],
    }
