"""NumPyro models as gibbsdsl models."""
