"""Keras layers, and the flat parameter vectors that agents train."""

from tf_hrl._moved import moved_submodules
from tf_hrl.networks.network import Network

__all__ = ["Network"]
__getattr__ = moved_submodules(__name__)
