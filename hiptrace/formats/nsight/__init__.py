"""Reads the SQLite export of Nsight Systems."""
