"""The input file: its sections, and its older forms."""
