"""Finds the files that a command reads, and guards those that it writes."""
