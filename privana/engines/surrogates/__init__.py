"""Formulas in place of a black box, which are guessed from a few calls and checked against many more."""
