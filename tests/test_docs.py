"""The manual against the code: its commands parse, its links lead somewhere, its names exist."""

import re
import shlex
from pathlib import Path

import pytest
from conftest import ROOT

from vc_rcnn_d2 import cli
from vc_rcnn_d2.config import load_config

PACKAGE = ROOT / "vc_rcnn_d2"
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
PROGRAMS = {
    "vc-rcnn": "",
    "python train_net.py": "train",
    "python extract_features.py": "extract",
}


def commands():
    for page in PAGES:
        text = page.read_text().replace("\\\n", " ")
        for program, rest in re.findall(rf"(?m)^(?:\./run )?({'|'.join(PROGRAMS)}) (.*)", text):
            yield shlex.split(f"{PROGRAMS[program]} {rest}", comments=True)


def test_each_subcommand_has_an_example():
    assert {words[0] for words in commands()} == cli.COMMANDS.keys() - {"demo"}


@pytest.mark.parametrize("words", commands(), ids=lambda words: words[0])
def test_the_documented_command_parses(words):
    arguments = cli.parse(words)
    assert "run" not in words  # In a checkout, that name is the launcher's.
    if words[0] in ("train", "ablate"):
        assert (
            load_config(arguments.config_file, arguments.opts).MODEL.ROI_HEADS.NAME == "VCROIHeads"
        )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", one).replace(" ", "-") for one in headings]


def test_the_architecture_page_lists_the_whole_package():
    page = (ROOT / "docs/architecture.md").read_text()
    table = page[page.index("| In `vc_rcnn_d2/`") :].partition("\n\n")[0]
    first_cells = " ".join(row.split("|")[1] for row in table.splitlines()[2:])
    listed = {Path(name).stem for name in re.findall(r"`(.*?)`", first_cells)}
    modules = {path.stem for path in PACKAGE.glob("[a-z]*.py")}
    assert listed == modules | {path.parent.name for path in PACKAGE.glob("*/__init__.py")}


@pytest.mark.parametrize("name", ["architecture.md", "method.md"])
def test_the_names_beside_the_prose_are_in_the_code(name):
    source = "\n".join(path.read_text() for path in PACKAGE.rglob("*.py"))
    files = {path.name for folder in (PACKAGE, ROOT / "tests") for path in folder.rglob("*")}
    for quoted in re.findall(r"`(\w[\w./]*)`", (ROOT / "docs" / name).read_text()):
        if Path(quoted).name not in {*files, PACKAGE.name}:
            assert all(re.search(rf"\b{word}\b", source) for word in re.findall(r"\w+", quoted)), (
                quoted
            )
