"""Reads the files of rocprofv3 and rpd."""
