"""Models from files and pickles."""
