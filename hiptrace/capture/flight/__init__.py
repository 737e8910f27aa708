"""The flight recorder: a file that holds only its newest part, and snapshots of it."""
