"""The timeline viewer."""
