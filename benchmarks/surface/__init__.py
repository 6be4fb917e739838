"""Every public feature through each interface, on real and uneven data, beside its fastest peer."""
