"""SGD or AdamW, as one fused update over a few groups of parameters."""

from collections import defaultdict
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.modeling import GeneralizedRCNN
from detectron2.solver.build import maybe_add_gradient_clipping
from torch import Tensor, nn
from torch.optim import Optimizer

from ..modeling import Objective, family_of
from ..weights.parts import CONTEXT_PREDICTOR

Moments = dict[str, dict[str, Any]]


def build_optimizer(cfg: CfgNode, model: GeneralizedRCNN) -> Optimizer:
    solver, objective = cfg.SOLVER, model.roi_heads.context_predictor
    by_settings = defaultdict(list)
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            by_settings[_rate(cfg, name, objective), _weight_decay(solver, name)].append(parameter)
    groups = [
        {"params": parameters, "lr": rate, "weight_decay": decay}
        for (rate, decay), parameters in by_settings.items()
    ]
    if solver.OPTIMIZER == "adamw":
        return maybe_add_gradient_clipping(cfg, torch.optim.AdamW(groups, fused=True))
    sgd = torch.optim.SGD(groups, momentum=solver.MOMENTUM, nesterov=solver.NESTEROV, fused=True)
    return maybe_add_gradient_clipping(cfg, sgd)


def moments_by_name(optimizer: Optimizer, model: nn.Module) -> Moments:
    """torch keeps them by position, which moves when a resumed run changes one part's rate."""
    names = _names_in_order(optimizer, model)
    return {names[place]: own for place, own in optimizer.state_dict()["state"].items()}


def load_moments(optimizer: Optimizer, model: nn.Module, moments: Moments) -> None:
    places = {name: place for place, name in enumerate(_names_in_order(optimizer, model))}
    parameters = dict(model.named_parameters())
    state = {
        places[name]: {kind: _laid_out_as(parameters[name], value) for kind, value in own.items()}
        for name, own in moments.items()
    }
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})


def _laid_out_as(parameter: Tensor, moment: Any) -> Any:
    """The fused update pairs elements by their place in memory, which differs between devices."""
    if not isinstance(moment, Tensor) or moment.shape != parameter.shape:
        return moment
    return torch.empty_like(parameter).copy_(moment)


def _names_in_order(optimizer: Optimizer, model: nn.Module) -> list[str]:
    names = {parameter: name for name, parameter in model.named_parameters()}
    return [names[one] for group in optimizer.param_groups for one in group["params"]]


def _rate(cfg: CfgNode, name: str, objective: Objective) -> float:
    solver = cfg.SOLVER
    rate = solver.BASE_LR
    if name.startswith(family_of(cfg).trunk):
        rate *= solver.TRUNK_LR_FACTOR
    if name.startswith(CONTEXT_PREDICTOR):
        rate *= objective.rate_factor(name.removeprefix(CONTEXT_PREDICTOR), solver)
    if name.endswith(".bias") and ".norm." not in name:
        rate *= solver.BIAS_LR_FACTOR
    return rate


def _weight_decay(solver: CfgNode, name: str) -> float:
    if ".norm." in name:
        return solver.WEIGHT_DECAY_NORM
    if name.endswith(".bias") and solver.WEIGHT_DECAY_BIAS is not None:
        return solver.WEIGHT_DECAY_BIAS
    return solver.WEIGHT_DECAY
