"""The rules behind `advise`. Each takes the facts of a trace and yields findings."""
