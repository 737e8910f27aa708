"""The tables, plots and details under the timeline."""
