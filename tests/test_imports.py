"""What importing the package costs and does, with and without Detectron2."""

import re
import subprocess
import sys
from importlib.metadata import packages_distributions

import pytest
from conftest import ROOT, command, python

pytestmark = pytest.mark.slow

_BARE = """
import sys
sys.modules.update(dict.fromkeys(["torch", "detectron2", "scipy", "PIL", "matplotlib"]))
"""


@pytest.mark.parametrize(
    "order", ["vc_rcnn_d2, detectron2.engine", "detectron2.engine, vc_rcnn_d2"]
)
def test_a_bare_import_registers_the_heads_in_either_order(order):
    python("-c", f"import {order}; detectron2.modeling.ROI_HEADS_REGISTRY.get('VCROIHeads')")


def test_importing_only_registers_and_extraction_imports_no_extra():
    script = """
import logging, os, sys, torch, detectron2.modeling as d2
from detectron2.data import DatasetCatalog

def state():
    return [dict(os.environ), torch.get_num_threads(), torch.get_rng_state().tolist(),
            list(logging.root.handlers), list(DatasetCatalog), torch.backends.cudnn.allow_tf32]

before = state()
import vc_rcnn_d2.cli.extract
assert state() == before and "VCROIHeads" in d2.ROI_HEADS_REGISTRY
extras = {"transformers", "timm", "openvino", "pycocoevalcap", "huggingface_hub"}
print(sorted(extras & set(sys.modules)))
"""
    assert python("-c", script) == "[]\n"


def test_stores_are_read_verified_and_converted_with_neither_torch_nor_detectron2(job, tmp_path):
    command(*job, output=tmp_path / "out")
    script = f"""{_BARE}
from vc_rcnn_d2 import cli, open_store
cli.main(["convert", "{tmp_path}/out", "--output", "{tmp_path}/out.h5", "--format", "hdf5-m2"])
cli.main(["verify", "{tmp_path}/out.h5", "--boxes", "{job[-1]}"])
print(open_store("{tmp_path}/out.h5")[5].features.shape[1])
"""
    assert "all 24 images.\n" in (printed := python("-c", script)) and printed.endswith("\n64\n")


def test_what_needs_detectron2_says_so():
    script = f"{_BARE}\nfrom vc_rcnn_d2 import cli; cli.main(['extract', '--output=a'])"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stderr.startswith("error: This part of vc_rcnn_d2 needs Detectron2")


def test_every_imported_package_is_declared():
    source = "\n".join(path.read_text() for path in (ROOT / "vc_rcnn_d2").rglob("*.py"))
    imported = set(
        re.findall(r"(?m)^ *(?:from (?=\w+[\w.]* import)|import (?=[\w. ]+$))(\w+)", source)
    )
    declared, homes = (
        (ROOT / "setup.py").read_text().lower().replace("-", "_"),
        packages_distributions(),
    )
    for name in imported - sys.stdlib_module_names - {"vc_rcnn_d2", "detectron2"}:
        names = [one.replace("-", "_") for one in (name, *homes.get(name, ()))]
        assert any(f'"{one.lower()}' in declared for one in names), name
