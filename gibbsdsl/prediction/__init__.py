"""Running a model forwards: predictions, prior draws and pointwise log-likelihoods."""
