"""Saving and loading: a fit as plain values, those as a file, and models from either."""
