"""The default model: its accuracy, its explanations and its doubt."""
