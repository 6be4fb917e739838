"""Bias correction, standard errors, intervals and bands for any linear smoother."""
