"""Reads Chrome trace JSON."""
