"""Keras layers, and the flat parameter vectors that agents train."""

from tf_hrl.networks.adam import Adam
from tf_hrl.networks.encoder import Encoder
from tf_hrl.networks.heads import Critics, Perceptron, QHeads
from tf_hrl.networks.network import Network
from tf_hrl.networks.torso import TorsoFactory

__all__ = ["Adam", "Critics", "Encoder", "Network", "Perceptron", "QHeads", "TorsoFactory"]
