"""Running a function's syntax tree on random values, with both sides of each branch merged."""
