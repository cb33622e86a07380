"""One file per update, each written against the `Conditional` protocol."""
