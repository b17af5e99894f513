"""What the user states: priors, datasets, programs and observations."""
