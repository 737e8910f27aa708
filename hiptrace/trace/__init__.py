"""The trace model and its file. Imports nothing else of hiptrace."""
