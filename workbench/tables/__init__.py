"""Error tables and sweep records: how results are scored, and how they are kept."""
