"""`dp distill`: a small model that learns from a large one. `pipeline.py` has the order of events."""
