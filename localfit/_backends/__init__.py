"""Back ends: interchangeable ways to compute the estimator at many targets."""
