"""The checks of `dp doctor`."""
