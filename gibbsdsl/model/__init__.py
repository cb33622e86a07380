"""What users declare: decorators, domains and data."""
