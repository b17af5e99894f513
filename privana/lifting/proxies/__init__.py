"""Stand-ins for random values. They build the graph as the user's code computes with them."""
