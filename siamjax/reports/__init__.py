"""Pictures, tables and statistics for people."""
