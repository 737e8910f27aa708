"""What to change: the rules, and their ranking."""
