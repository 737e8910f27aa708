"""`hiptrace dump`: the stacks of running processes, read from outside."""
