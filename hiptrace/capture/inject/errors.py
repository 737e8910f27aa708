"""Why a visit stops. The texts follow "Cannot attach to PID: "."""

from __future__ import annotations


class RefusalError(Exception):
    """The process cannot take the hooks. The text gives the cause and the cure."""


class NotNowError(RefusalError):
    """The process is in a state that usually passes, so it is worth trying again."""


class ProgramGoneError(RefusalError):
    """The process has ended, or has replaced its program by exec."""

    def __init__(self) -> None:
        super().__init__("it ended or called exec meanwhile. `hiptrace ps` lists those that use a GPU.")
