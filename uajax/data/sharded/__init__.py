"""Parquet and MEDS data that is larger than memory, read one piece at a time."""
