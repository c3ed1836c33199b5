"""Arguments, progress, tables and exit codes."""
