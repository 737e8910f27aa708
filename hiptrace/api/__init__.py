"""The Python API, which the top-level package re-exports."""
