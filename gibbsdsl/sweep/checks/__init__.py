"""Checking the user's conditionals against the log-density."""
