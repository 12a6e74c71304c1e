"""Training on arrays, with any model, likelihood and optimiser."""
