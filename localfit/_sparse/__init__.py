"""Many covariates: RODEO, and the search and the fit of BID."""
