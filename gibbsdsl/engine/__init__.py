"""Many chains: devices, chunks and storage."""
