"""Hierarchical reinforcement learning on TensorFlow 2 and Keras 3."""

import sys

from tf_hrl._moved import MovedModuleFinder

__version__ = "0.2.0"

# First, or Python's own finder would load a module of a moved package a second time.
sys.meta_path.insert(0, MovedModuleFinder())
