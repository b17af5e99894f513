"""The ways to reach a leakage measure from a program or a trace. Each answers, or declines with a reason."""
