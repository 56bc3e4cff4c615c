"""Trying a private operator of torch once, since any release may change or remove it."""

import logging
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import torch

logger = logging.getLogger(__name__)


def probed(
    what: str, instead: str = "the plain layers run", quiet_if_false: bool = False
) -> Callable[[Callable[..., bool]], Any]:
    """Decorates a function that tells whether a kernel agrees with the plain layer."""

    def decorate(agrees: Callable[..., bool]) -> Callable[..., bool]:
        @cache
        @wraps(agrees)
        def probe(*arguments: object) -> bool:
            try:
                with torch.no_grad(), torch.autocast("cpu", enabled=False):
                    if (works := bool(agrees(*arguments))) or quiet_if_false:
                        return works
                fault = "disagrees with the plain layer"
            except (AttributeError, RuntimeError, TypeError) as error:
                fault = f"is not usable ({str(error).splitlines()[0][:100]})"
            logger.warning(
                f"{what} {fault} on this machine's torch {torch.__version__}, so {instead}."
            )
            return False

        return probe

    return decorate


def pattern(*shape: int) -> torch.Tensor:
    """Values from -1 to 1 that leave the random state alone."""
    return torch.arange(torch.Size(shape).numel(), dtype=torch.float32).square().sin().view(shape)
