from setuptools import find_packages, setup

setup(
    name="vc_rcnn_d2",
    version="0.1.0",
    description="VC R-CNN region features as a Detectron2 extension",
    license="MIT",
    python_requires=">=3.12",
    packages=find_packages(include=["vc_rcnn_d2*"]),
    package_data={"vc_rcnn_d2": ["py.typed", "configs/*", "report/*.jinja"]},
    # Detectron2 has no official pip package, so it and torch come from the user's environment.
    install_requires=[
        "h5py",
        "huggingface_hub",
        "jinja2",
        "safetensors",
        "scipy",
        "tqdm",
    ],
    extras_require={
        "detector": ["transformers", "timm"],
        "downstream": ["pycocoevalcap"],
        "benchmark": ["openvino"],
    },
    entry_points={"console_scripts": ["vc-rcnn = vc_rcnn_d2.cli:main"]},
)
