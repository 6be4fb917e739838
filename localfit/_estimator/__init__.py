"""The estimator: from kernel sums to the fit at each target."""
