"""A global id of Nsight Systems packs the machine, then the pid in 24 bits, then the tid in 24."""

_MASK = (1 << 24) - 1


def process_of(global_tid: int | None) -> int:
    """The global id of its process."""
    return (global_tid or 0) & ~_MASK


def number_in(global_id: int | None) -> int:
    """Its lowest part."""
    return (global_id or 0) & _MASK
