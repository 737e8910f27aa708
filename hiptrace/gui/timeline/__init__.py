"""The widgets that draw time from left to right."""
