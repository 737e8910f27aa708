"""Tables as CSV and Arrow."""
