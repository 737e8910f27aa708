"""Events sorted into lanes, so that a frame costs by its pixels. Nothing here imports Qt."""
