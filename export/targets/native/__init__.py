"""The `native` program: the model as operations on rows, which the engine interprets. See docs/architecture.md."""
