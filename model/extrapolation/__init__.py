"""The extrapolation grade: how unlike the training data an atom's surroundings are. See docs/extrapolation.md."""
