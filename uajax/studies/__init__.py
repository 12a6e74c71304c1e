"""Jobs that train many runs, and write their tables and figures."""
