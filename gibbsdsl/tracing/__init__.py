"""From a model's functions to the term graph."""
