"""Sources of randomness and variate generators."""
