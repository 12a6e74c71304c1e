"""The whole job on a dataset: split, preprocess, train, fit the decisions, save, evaluate."""
