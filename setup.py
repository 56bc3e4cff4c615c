from setuptools import find_packages, setup

setup(
    name="vc_rcnn_d2",
    version="0.1.0",
    description="VC R-CNN region features as a Detectron2 extension",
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
        "benchmark": ["openvino"],
    },
    entry_points={"console_scripts": ["vc-rcnn = vc_rcnn_d2.cli:main"]},
)
