"""A time to an event: against references, in a simulation, and beside Cox models."""
