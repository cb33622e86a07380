"""The thorough test of the conditionals and proposals that users write."""
