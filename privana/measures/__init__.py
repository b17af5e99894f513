"""Leakage measures on plain arrays: tables, Gaussians and draws. Nothing here knows a program."""
