"""Puts the hooks into a process. `visit` is the recorder's side, and `injector` the helper that does it."""
