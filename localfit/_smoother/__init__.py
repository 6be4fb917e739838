"""The estimator: from kernel sums to fits."""
