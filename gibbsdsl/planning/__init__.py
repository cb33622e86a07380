"""Which update each variable gets, and why."""
