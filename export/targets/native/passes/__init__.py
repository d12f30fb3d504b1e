"""Rewrites of a routine: its gradient, fusion, and what is computed twice."""
