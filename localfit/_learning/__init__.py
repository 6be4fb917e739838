"""Bases learnt from the data."""
