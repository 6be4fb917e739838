"""Pictures. They take plain arrays and functions, not models. Importing them needs matplotlib."""
