"""Writes a trace in other formats."""
