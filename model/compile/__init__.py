"""Traces a potential with its gradient, and compiles the graph."""
