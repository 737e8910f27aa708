"""The error that users see."""


class HiptraceError(Exception):
    """An expected failure. Its text names the cause and the cure, and is shown with no traceback."""

    def __init__(self, message: str, exit_status: int = 2) -> None:
        # Not 1, which `diff --fail-above` keeps for a regression.
        super().__init__(message)
        self.exit_status = exit_status
