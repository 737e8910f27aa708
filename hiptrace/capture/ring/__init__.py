"""The memory that a traced process shares with the recorder."""
