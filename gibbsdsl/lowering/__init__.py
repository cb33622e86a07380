"""State layout, and a block's conditional as slices, tables or running sums."""
