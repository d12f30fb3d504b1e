"""Fitting heads: from the features of an atom to its output."""
