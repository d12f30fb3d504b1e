"""Holds each program to the eager model, on generated frames."""
