"""Every model, update, scan and public call, timed at three sizes."""
