"""The noise that a function draws for itself: its samplers, and the generators behind them."""
