"""Why a GPU can be idle."""

from enum import IntEnum


class Cause(IntEnum):
    LAUNCHING = 0
    WAIT = 1
    BLOCKING_COPY = 2
    ALLOCATION = 3
    CODE_LOADING = 4
    HOST_WORK = 5
    OTHER_STREAM = 6
    DISPATCH = 7
    UNSEEN = 8
    NO_CALL = 9
    RUNTIME_CALL = 10
    HOST_FUNCTION = 11
    UNEXPLAINED = 12

    @property
    def label(self) -> str:
        return _TEXTS[self][0]

    @property
    def meaning(self) -> str:
        return _TEXTS[self][1]


_TEXTS = {
    Cause.LAUNCHING: ("launching too slowly", "The GPU finished its work before the host launched more."),
    Cause.WAIT: ("a wait", "The host waited for the GPU, and only then launched more."),
    Cause.BLOCKING_COPY: ("a blocking copy", "The host was held in a blocking or pageable copy."),
    Cause.ALLOCATION: ("an allocation", "The host was allocating or freeing memory."),
    Cause.CODE_LOADING: ("code loading", "The host was loading a module, or a kernel for its first launch."),
    Cause.RUNTIME_CALL: (
        "another runtime call",
        "The host was in some other call, such as one that makes a stream or builds a graph.",
    ),
    Cause.HOST_FUNCTION: ("a host function", "The stream stood still while a function of the program's ran."),
    Cause.HOST_WORK: ("host work outside HIP", "The launching thread was in no runtime call."),
    Cause.OTHER_STREAM: ("another stream", "The next work was queued, but held for another stream."),
    Cause.DISPATCH: (
        "dispatch latency",
        "The next work was queued, and the GPU had yet to start it.",
    ),
    Cause.UNSEEN: ("untimed or unrecorded", "Work may have run here that was not timed or not recorded."),
    Cause.NO_CALL: ("unknown launch", "The trace does not have the call that launched the next work."),
    Cause.UNEXPLAINED: ("unknown", "The next work was queued long before, and nothing in the trace held it."),
}
