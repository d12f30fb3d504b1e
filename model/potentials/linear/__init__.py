"""The model type `linear_ener`: a weighted sum of energy models and pair tables."""
