"""From a program to a trace, a PyMC model or an explanation."""
