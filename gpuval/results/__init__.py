"""The Result that every report is made from, and the exit codes."""
