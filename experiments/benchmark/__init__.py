"""One default model against tuned peers, on every real task."""
