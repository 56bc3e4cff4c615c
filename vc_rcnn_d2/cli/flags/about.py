"""What is installed."""

from argparse import ArgumentParser

from .shared import command


@command("list the shipped recipes")
def recipes(parser: ArgumentParser) -> None:
    pass


@command("print versions, device, precision and kernels, for a bug report")
def env(parser: ArgumentParser) -> None:
    pass
