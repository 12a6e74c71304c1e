"""Sampling, the ELBO, prediction and explanation on arrays, for any model."""
