"""Answers about a trace, shared by the command line, the viewer and the Python API."""
