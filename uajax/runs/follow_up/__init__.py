"""What a study of a time to an event reports beside its metrics."""
