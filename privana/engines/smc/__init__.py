"""Population MCMC: independent islands of particles, led to the observations and then moved in batches."""
