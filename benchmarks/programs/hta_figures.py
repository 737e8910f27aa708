"""Prints, as JSON, Holistic Trace Analysis's steps, overlap and the critical path of one step.

python hta_figures.py TRACE STEP_INDEX
"""

import json
import sys
from pathlib import Path

from hta.trace_analysis import TraceAnalysis

path, step_index = Path(sys.argv[1]), int(sys.argv[2])
analysis = TraceAnalysis(
    trace_files={0: path.name}, trace_dir=str(path.parent), include_last_profiler_step=True
)
events, symbols = analysis.t.get_trace(0), analysis.t.symbol_table.get_sym_id_map()
steps = events[events["name"].isin([index for name, index in symbols.items() if "ProfilerStep#" in name])]
steps = steps[steps["cat"] != symbols.get("gpu_user_annotation")].sort_values("ts")
kernels = events[events["cat"] == symbols["kernel"]].groupby("iteration")["dur"]
overlap = analysis.get_comm_comp_overlap(visualize=False)["comp_comm_overlap_pctg"][0]

graph, _ = analysis.critical_path_analysis(rank=0, annotation="ProfilerStep", instance_id=step_index)
times_us = [graph.node_list[node].ts for node in graph.critical_path_nodes]
parts = graph.get_critical_path_breakdown().groupby("bound_by")["duration"].sum()
figures = {
    "host_us": steps["dur"].tolist(),
    "launches": [int(kernels.count().get(number, 0)) for number in steps["iteration"]],
    "overlap_share": None if overlap != overlap else float(overlap) / 100,
    "path_us": float(max(times_us) - min(times_us)),
    "path_weights_us": float(parts.sum()),
    "path_work_us": float(parts.get("gpu_compute_bound", 0) + parts.get("gpu_communication_bound", 0)),
}
print("\n" + json.dumps(figures))
