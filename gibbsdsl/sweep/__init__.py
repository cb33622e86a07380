"""One chain: scans, starts, and the checks that precede sampling."""
