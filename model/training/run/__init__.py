"""The files of a run: checkpoints, the learning curve, and resuming."""
