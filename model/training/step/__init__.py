"""One training step: the loss, its gradient, and the optimizers."""
