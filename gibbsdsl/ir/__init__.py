"""The term graph and its dense evaluator."""
