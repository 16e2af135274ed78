"""Package metadata and the supported version ranges. requirements.txt pins the tested versions."""

import re
from pathlib import Path

from setuptools import find_packages, setup

ROOT = Path(__file__).parent
README = ROOT / "README.md"
VERSION = re.findall(r'__version__ = "(.*)"', (ROOT / "tf_hrl" / "__init__.py").read_text())[0]

# The tested minor releases: tf_hrl.xla and the server make private calls, which others may change.
TENSORFLOW = ">=2.22,<2.23"
KERAS = ">=3.16,<3.17"

# Before 3.5 the margins of two geoms do not add up, so the ant's contacts would begin later.
MUJOCO = ["gymnasium[mujoco]", "mujoco>=3.5,<5"]

# tf-agents pins a pygame that has no wheels after Python 3.11, and typing-extensions 4.5.0. The
# upper limits lead pip straight to the last releases that accept the latter.
TF_AGENTS = [
    "tf-agents~=0.19.0",
    "tf-keras>=2.22,<3",
    "tensorboard>=2.22,<3",  # Its agents call tf.summary.
    "gymnasium<1.4",
    "grpcio<1.75",
    "optree<0.16",
]
WALKER = "tf_hrl.models.ant_worker"  # a run that two presets load

setup(
    name="tf_hrl",
    version=VERSION,
    description="Hierarchical reinforcement learning on TensorFlow 2 and Keras 3",
    long_description=README.read_text(encoding="utf-8") if README.exists() else "",
    long_description_content_type="text/markdown",
    keywords=["reinforcement learning", "hierarchical", "HIRO", "HAC", "TensorFlow"],
    classifiers=[
        "Intended Audience :: Science/Research",
        "Programming Language :: Python :: 3.11",
        "Programming Language :: Python :: 3.12",
        "Programming Language :: Python :: 3.13",
        "Topic :: Scientific/Engineering :: Artificial Intelligence",
    ],
    python_requires=">=3.11",
    # The presets go inside the package: a top-level `gin` would collide with the gin library.
    packages=[*find_packages(include=["tf_hrl", "tf_hrl.*"]), "tf_hrl.presets", WALKER],
    package_dir={"tf_hrl": "tf_hrl", "tf_hrl.presets": "gin", WALKER: "models/ant_worker"},
    package_data={
        "tf_hrl": ["py.typed"],
        "tf_hrl.presets": ["**/*.gin"],
        WALKER: ["*.*", "checkpoints/*"],
    },
    install_requires=[
        "aiohttp>=3.10,<4",
        "cloudpickle>=3",
        "filelock>=3.14",
        "gin-config>=0.5,<0.6",
        "gymnasium>=1.3,<2",
        "h5py>=3.11,<4",
        "imageio-ffmpeg>=0.5,<1",
        f"keras{KERAS}",
        "matplotlib>=3.9,<4",
        "numpy>=2,<3",
        "pillow>=10.1",
        "platformdirs>=4",
        "prometheus-client>=0.20,<1",
        "psutil>=6",
        "scipy>=1.15,<2",
        f"tensorflow{TENSORFLOW}",
        "tqdm>=4.66,<5",
    ],
    extras_require={
        "envpool": ["envpool>=1.2.5,<2"],
        "gpu": [f"tensorflow[and-cuda]{TENSORFLOW}; sys_platform == 'linux'"],
        "lerobot": ["pyarrow>=15"],  # Before 14.0.1, reading a Parquet file could run its code.
        "minari": ["minari[arrow,hdf5,hf]>=0.6,<0.7"],
        "mujoco": MUJOCO,
        # On Python 3.13 this compiles labmaze, which has no wheel there, with Bazel and C++.
        "ogbench": [*MUJOCO, "ogbench>=1.2.2,<2"],
        # The tested minor release, since `--ray local` leaves one of its processes out by name.
        "ray": ["ray[tune]>=2.55,<2.56", "optuna>=4,<6"],
        # Fetch and FrankaKitchen assert their joints' types in a way that fails from MuJoCo 3.12.
        "robotics": [*MUJOCO, "gymnasium-robotics>=1.4,<2", "mujoco<3.12"],
        "tf-agents": [f"{name}; python_version < '3.12'" for name in TF_AGENTS],
    },
    entry_points={"console_scripts": ["tf-hrl = tf_hrl.cli.main:main"]},
)
