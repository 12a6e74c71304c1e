"""Fitting, prediction and explanation on arrays, for any model."""
