"""PyMC as an engine: the export of a graph, NUTS for smooth posteriors, and its stock step methods."""
