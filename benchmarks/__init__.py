"""Benchmarks of this project beside its peers. Run them with `python -m benchmarks`."""
