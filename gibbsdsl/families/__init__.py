"""Distributions: their terms, supports and draws."""
