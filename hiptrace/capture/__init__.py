"""Records a running process into a trace file."""
