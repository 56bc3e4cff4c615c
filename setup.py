import re
from pathlib import Path

from setuptools import find_packages, setup

ROOT = Path(__file__).parent

setup(
    name="vc_rcnn_d2",
    version=re.findall(r'__version__ = "(.*)"', (ROOT / "vc_rcnn_d2/__init__.py").read_text())[0],
    description="VC R-CNN region features as a Detectron2 extension",
    long_description=(ROOT / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    project_urls={
        "Paper": "https://arxiv.org/abs/2002.12204",
        "The authors' code": "https://github.com/Wangt-CN/VC-R-CNN",
    },
    keywords=["detectron2", "region features", "captioning", "VQA", "causal inference"],
    classifiers=[
        "Intended Audience :: Science/Research",
        "Operating System :: POSIX :: Linux",
        "Programming Language :: Python :: 3.11",
        "Programming Language :: Python :: 3.12",
        "Topic :: Scientific/Engineering :: Image Recognition",
    ],
    license="MIT",
    python_requires=">=3.11",
    packages=find_packages(include=["vc_rcnn_d2*"]),
    package_data={
        "vc_rcnn_d2": [
            "py.typed",
            "configs/*",
            "analysis/*.jinja",
            "downstream/*.txt",
            "weights/shipped/*",
        ]
    },
    # These are enough to read, verify and convert stores. Detectron2 has no official pip package,
    # so it and torch come from the user's environment.
    install_requires=[
        "h5py",
        "huggingface_hub",
        "iopath",
        "jinja2",
        "lmdb",
        "matplotlib",
        "numpy",
        "pi-heif",
        "Pillow>=11",
        "pillow-avif-plugin",
        "pyarrow>=15",
        "PyYAML",
        "safetensors",
        "scipy",
        "tqdm",
    ],
    extras_require={
        "models": ["torch>=2.8,<2.15", "timm>=1.0.15", "transformers>=5"],
        "detector": ["transformers", "timm"],
        "onnx": ["onnx", "onnxscript>=0.7.2"],
        "downstream": ["pycocoevalcap"],
        "benchmark": ["onnxruntime", "openvino"],
    },
    entry_points={"console_scripts": ["vc-rcnn = vc_rcnn_d2.cli:main"]},
)
