"""Data made ready, and fits at any targets in the user's units."""
