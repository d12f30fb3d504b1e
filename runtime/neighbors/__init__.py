"""Edges for torch: from the engine's search, or found on a GPU."""
