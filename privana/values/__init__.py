"""Python values of any structure, held as a fixed set of arrays."""
