"""Finite Markov chains: their structure, their numbers and their walks."""
