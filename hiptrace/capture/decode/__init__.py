"""Turns a ring's records into the trace."""
