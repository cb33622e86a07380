"""What people read: the ArviZ result and its warnings."""
