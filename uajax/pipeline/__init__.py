"""The whole job on datasets: split, preprocess, train, fit the decisions, save, evaluate."""
