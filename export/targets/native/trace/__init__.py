"""From the PyTorch code of a model to operations on rows."""
