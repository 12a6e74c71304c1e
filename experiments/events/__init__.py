"""The default model: its doubt, its answers, its intervals and its explanations."""
