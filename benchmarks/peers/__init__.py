"""Other libraries' runs of the benchmark workloads, each at its fastest known settings.

A module's ``prepare`` compiles, and returns the call to time. Seeds are fixed, so every call
repeats the same work. `benchmarks.environments` has the variables to set before each starts.
"""
