"""Pieces that several descriptors share."""
