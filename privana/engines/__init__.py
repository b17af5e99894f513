"""Engines turn a graph and its conditions into a joint distribution, or decline with a reason."""
