"""Long and wide tables, on Arrow. pandas is slow to import, so only what needs it does."""
