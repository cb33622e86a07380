"""Effective draws a second under default settings, beside JAGS, NumPyro and nutpie."""
