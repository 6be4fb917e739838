"""The fitted model and what it shows."""
