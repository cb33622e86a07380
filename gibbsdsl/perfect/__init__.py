"""Exact draws by coupling from the past."""
