"""`vc-rcnn recipes`."""

import argparse
import textwrap

from ..common.choices import RECIPES


def run(arguments: argparse.Namespace) -> None:
    for path in sorted(
        RECIPES.glob("[a-z]*.yaml"),
        key=lambda one: ("dinov2" not in one.name, one.name[0] != "v", one.name),
    ):
        lines = path.read_text(encoding="utf-8").partition("\n_BASE_")[0].partition("\nVERSION")[0]
        print(
            path.name, textwrap.indent(textwrap.fill(lines.replace("# ", ""), 94), "    "), sep="\n"
        )
    print(
        f"\nGive a name as --config-file, or as the _BASE_ of your own YAML. They are in\n{RECIPES}"
    )
