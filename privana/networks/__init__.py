"""Discrete Bayesian networks with exact inference. Importing them does not load PyMC."""

from .beliefs import Beliefs
from .formats import read_network, write_bif
from .network import BayesianNetwork
from .node import Node

__all__ = ["BayesianNetwork", "Beliefs", "Node", "read_network", "write_bif"]
