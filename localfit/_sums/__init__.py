"""The kernel-weighted sums that every fit is made from."""
