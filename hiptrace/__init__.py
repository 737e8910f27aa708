"""A live tracer for HIP GPU programs."""
