"""Training: from an input file to checkpoints and a learning curve."""
