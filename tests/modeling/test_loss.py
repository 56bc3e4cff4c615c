"""The heads' loss against the paper's equations, written as plain loops."""

import math

import numpy as np
import pytest
import torch
from detectron2.layers import ShapeSpec
from detectron2.structures import Instances

from vc_rcnn_d2 import InputError, VCROIHeads
from vc_rcnn_d2.confounders.tables import Tables
from vc_rcnn_d2.dictionary import Dictionary
from vc_rcnn_d2.modeling import Labels, TrainingData, pair_log_loss
from vc_rcnn_d2.modeling.additions import Rebuilding

CLASSES, WIDTH, ATTENTION = 5, 12, 7


def heads_for(context, with_dictionary=True):
    torch.manual_seed(0)
    box_head = torch.nn.Identity()
    box_head.output_shape = ShapeSpec(channels=WIDTH)
    dictionary = Dictionary(
        torch.rand(CLASSES, WIDTH).numpy(), torch.rand(CLASSES).softmax(0).numpy(), None
    )
    heads = VCROIHeads(
        in_features=[],
        box_pooler=torch.nn.Identity(),
        box_head=box_head,
        num_classes=CLASSES,
        context=context,
        attention_dim=ATTENTION,
        dictionary=dictionary if with_dictionary else None,
    )
    for parameter in heads.parameters():
        torch.nn.init.normal_(parameter)
    return heads.double()


def targets_for(counts):
    return [Instances((1, 1), gt_classes=torch.randint(CLASSES, (count,))) for count in counts]


def equation_six(heads, context, features, targets):
    def g(y):
        part = heads.context_predictor.intervention
        scores = [part.query(y) @ part.key(z) / math.sqrt(ATTENTION) for z in part.dictionary]
        terms = zip(torch.stack(scores).softmax(0), part.prior, part.dictionary, strict=True)
        return sum(a * p * z for a, p, z in terms)

    def context_logits(x, y):
        logits = heads.context_predictor.centre(x)
        return (
            logits + heads.context_predictor.confounder(g(y))
            if context == "intervention"
            else logits
        )

    total = 0
    for rows, image in zip(features.split([len(one) for one in targets]), targets, strict=True):
        classes = image.gt_classes
        for i, x in enumerate(rows):
            total = total - heads.self_predictor(x).softmax(0)[classes[i]].log()
            partners = [j for j in range(len(rows)) if j != i and context != "none"]
            partners = [j for j in partners if not image.has("pair_mask") or image.pair_mask[i, j]]
            for j in partners:
                total = total - context_logits(x, rows[j]).softmax(0)[classes[j]].log() / len(
                    partners
                )
    return total / len(features)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("context", ["intervention", "correlation", "none"])
def test_loss_and_gradients_equal_a_double_loop(context, masked):
    heads, targets = heads_for(context), targets_for([4, 0, 1, 6, 2])
    if masked:
        targets[3].pair_mask = torch.rand(6, 6) < 0.6
        targets[4].pair_mask = torch.zeros(2, 2, dtype=torch.bool)
    features = torch.rand(13, WIDTH, dtype=torch.float64, requires_grad=True)
    variables = [features, *(one for name, one in heads.named_parameters() if "predictor" in name)]
    found, wanted = (
        sum(heads.losses(features, Labels.of(targets)).values()),
        equation_six(heads, context, features, targets),
    )
    torch.testing.assert_close(found, wanted)
    torch.testing.assert_close(*(torch.autograd.grad(loss, variables) for loss in (found, wanted)))


@pytest.mark.parametrize("counts", [[0], [0, 0], [1], [1, 0]])
def test_without_pairs_the_context_loss_is_zero_and_every_weight_has_a_gradient(counts):
    heads = heads_for("intervention")
    losses = heads.losses(torch.rand(sum(counts), WIDTH).double(), Labels.of(targets_for(counts)))
    sum(losses.values()).backward()
    assert losses["loss_context"] == 0
    assert all(
        one.grad.isfinite().all() for name, one in heads.named_parameters() if "predictor" in name
    )


def test_terms_that_disagree_by_hundreds_of_nats_do_not_underflow():
    from_x, from_y = torch.tensor([[[200.0, -100]]]), torch.tensor([[[-100.0, 201]]])
    wanted = -(from_x + from_y).log_softmax(2)[..., :1]
    torch.testing.assert_close(pair_log_loss(from_x, from_y, torch.tensor([[0]])), wanted)


def test_training_the_intervention_without_a_dictionary_is_refused():
    heads = heads_for("intervention", with_dictionary=False)
    with pytest.raises(InputError, match="MODEL.VC.DICTIONARY"):
        heads.losses(torch.rand(2, WIDTH).double(), Labels.of(targets_for([2])))


@pytest.mark.parametrize("context", ["presence", "backdoor"])
def test_the_class_level_objectives_equal_a_double_loop(context):
    heads, targets = heads_for(context), targets_for([4, 0, 1, 6])
    objective, features = heads.context_predictor, torch.rand(11, WIDTH).double()
    observed, intervened = torch.rand(2, CLASSES, CLASSES).numpy()
    tables = Tables(observed, intervened, 3 * np.eye(CLASSES), np.array(9))
    objective.prepare(TrainingData([], [], None, tables))
    total, rows = 0, iter(features)
    for image in targets:
        for own in image.gt_classes.tolist():
            chances = (objective.departure(next(rows)) + math.log(0.35 / 0.65)).sigmoid()
            for y in set(range(CLASSES)) - {own}:
                wanted = float(
                    intervened[own, y] if context == "backdoor" else y in image.gt_classes
                )
                total -= wanted * chances[y].log() + (1 - wanted) * (1 - chances[y]).log()
    torch.testing.assert_close(
        heads.losses(features, Labels.of(targets))["loss_context"], total / 11, atol=1e-5, rtol=1e-5
    )


def test_the_additions_to_the_loss():
    heads, targets = heads_for("correlation"), targets_for([7])
    pooled, labels = torch.rand(7, 3, 2, 2).double(), Labels.of(targets)
    heads.box_head = torch.nn.Flatten()
    before = heads.losses(pooled, labels)
    heads.context_weight, heads.prior_correction.share = 0.25, 0.5
    heads.prior_correction.set_counts([1, 4, 16, 0, 9])
    heads.rebuilding = Rebuilding(WIDTH, 3, 2.0).double()
    after = heads.losses(pooled, labels)
    chances = heads.self_predictor(pooled.flatten(1)).exp() * torch.tensor([1, 2, 4, 1, 3])
    mean = pooled.mean((2, 3))
    normalised = (mean - mean.mean(1, True)) / (
        mean.var(1, correction=0, keepdim=True) + 1e-5
    ).sqrt()
    wanted = {
        "loss_self": -(chances[range(7), labels.classes] / chances.sum(1)).log().mean(),
        "loss_context": before["loss_context"] / 4,
        "loss_rebuilding": 2
        * (heads.rebuilding.decode(pooled.flatten(1)) - normalised).square().mean(),
    }
    torch.testing.assert_close(after, wanted)
