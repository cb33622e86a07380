"""The finite Markov chain that a sampler is, from its own update code."""
