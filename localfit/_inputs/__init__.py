"""Checks and conversions of what users pass in, done once at the edge."""
