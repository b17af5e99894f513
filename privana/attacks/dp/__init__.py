"""The audit of differential privacy: neighbours, a witness for the lower end, and the result."""
