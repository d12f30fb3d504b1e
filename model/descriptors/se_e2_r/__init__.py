"""The se_e2_r descriptor, which knows distances alone."""

from .descriptor import SeE2R

__all__ = ["SeE2R"]
