"""Long and wide tables, on Arrow and pandas. Imported only when a table is read."""
