"""Attacks that show what a release gives away, each with a witness that anyone can check."""
