"""A fit as plain values, and those values as a file."""
