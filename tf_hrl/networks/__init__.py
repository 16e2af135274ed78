"""Keras layers, and the flat parameter vectors that agents train."""

from tf_hrl.networks.network import Network

__all__ = ["Network"]
