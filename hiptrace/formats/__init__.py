"""Reads and writes the trace files of other tools."""
