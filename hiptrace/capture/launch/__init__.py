"""Starts a program, and finds the processes to record."""
