"""Pairs of chains that meet, and what their meeting times say."""
