"""SGD or AdamW, as one fused update over a few groups of parameters."""

from collections import defaultdict

import torch
from detectron2.config import CfgNode
from detectron2.solver.build import maybe_add_gradient_clipping
from torch import nn

from ..weights.weights import TRUNK


def build_optimizer(cfg: CfgNode, model: nn.Module) -> torch.optim.Optimizer:
    solver = cfg.SOLVER
    by_settings = defaultdict(list)
    for name, parameter in model.named_parameters():
        rate = solver.BASE_LR * (solver.TRUNK_LR_FACTOR if name.startswith(TRUNK) else 1)
        decay = solver.WEIGHT_DECAY
        if ".norm." in name:
            decay = solver.WEIGHT_DECAY_NORM
        elif name.endswith(".bias"):
            rate *= solver.BIAS_LR_FACTOR
            decay = decay if solver.WEIGHT_DECAY_BIAS is None else solver.WEIGHT_DECAY_BIAS
        if parameter.requires_grad:
            # The part's name keeps a group's members the same when a resumed run changes a rate.
            kind = name.startswith(TRUNK), ".norm." in name, name.endswith(".bias")
            by_settings[rate, decay, kind].append(parameter)
    groups = [
        {"params": parameters, "lr": rate, "weight_decay": decay}
        for (rate, decay, _), parameters in by_settings.items()
    ]
    optimizer: torch.optim.Optimizer
    if solver.OPTIMIZER == "adamw":
        optimizer = torch.optim.AdamW(groups, fused=True)
    else:
        optimizer = torch.optim.SGD(
            groups, momentum=solver.MOMENTUM, nesterov=solver.NESTEROV, fused=True
        )
    return maybe_add_gradient_clipping(cfg, optimizer)
