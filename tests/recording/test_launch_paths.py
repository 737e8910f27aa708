"""Every way to launch is seen once, with its name, shape and call."""

from collections import Counter

import pytest

from hiptrace.trace.model import Kind, Status
from tests import rig
from tests.recording.lab import on, on_all

IN_5 = {
    "chevrons": "hipLaunchKernel",
    "null_stream": "hipLaunchKernel",
    "thread_stream": "hipLaunchKernel",
    "spt": "hipLaunchKernel",
    "cooperative": "hipLaunchCooperativeKernel",
    "cooperative_spt": "hipLaunchCooperativeKernel",
    "ext": "hipExtLaunchKernel",
    "ext_stop": "hipExtLaunchKernel",
    "ext_both": "hipExtLaunchKernel",
    "by_pointer": "hipLaunchByPtr",  # calls hipModuleLaunchKernel in turn
    "multi_device": "hipExtLaunchMultiKernelMultiDevice",
    "cooperative_multi_device": "hipLaunchCooperativeKernelMultiDevice",
    "module": "hipModuleLaunchKernel",
    "module_ext": "hipExtModuleLaunchKernel",
    "module_ext_both": "hipExtModuleLaunchKernel",
    "module_hcc": "hipHccModuleLaunchKernel",
}
IN_6 = IN_5 | {
    "module_cooperative": "hipModuleLaunchCooperativeKernel",
    "module_ext_c": "hipExtModuleLaunchKernel",
    "module_hcc_c": "hipHccModuleLaunchKernel",
    "module_multi_device": "hipModuleLaunchCooperativeKernelMultiDevice",
}
IN_7 = IN_6 | {"config": "hipLaunchKernelExC", "module_config": "hipDrvLaunchKernelEx"}
PATHS = {rig.HIP_5: IN_5, rig.HIP_6: IN_6, rig.HIP_7: IN_7}


@on_all
def test_every_path_is_recorded_once(lab):
    paths = PATHS[lab.runtime]
    recording = lab.record("launches", *(f"{path}=3" for path in paths))
    seen = [(each.api.mangled.removesuffix("_spt"), each.text) for each in recording.kernels]
    kernel_of = {path: "from_module" if path.startswith("module") else "from_program" for path in paths}
    assert seen == [(call, kernel_of[path]) for path, call in paths.items() for _ in range(3)]
    assert {(each.grid, each.block, each.shared_bytes) for each in recording.kernels} == {
        ((3, 2, 2), (32, 2, 1), 128)
    }
    lab.assert_matches_log(recording)


@on_all
def test_no_path_changes_what_the_gpu_runs(lab):
    def ran():
        return [(each.name, each.duration_ns) for each in rig.read_kernels(lab.log)]

    lab.start("launches", *PATHS[lab.runtime]).finish()
    untraced = ran()
    lab.forget_packets()
    lab.record("launches", *PATHS[lab.runtime])
    assert ran() == untraced


@on(rig.HIP_5, rig.HIP_6)  # HIP 7.2 refuses any device but the current one.
@pytest.mark.parametrize("path", ["multi_device", "cooperative_multi_device"])
def test_a_launch_on_several_devices_is_a_kernel_on_each(lab, path):
    lab.configure(VGPU_COUNT=2)
    recording = lab.record("launches", f"{path}=4")
    assert Counter(each.device.ordinal for each in recording.kernels) == {0: 4, 1: 4}
    lab.assert_matches_log(recording)


@on_all
def test_the_special_streams_are_told_apart(lab):
    own, null, thread, spt = lab.record("launches", "chevrons", "null_stream", "thread_stream", "spt").kernels
    assert [each.stream.is_null for each in (own, null, thread, spt)] == [False, True, False, False]
    assert not own.stream.blocking
    assert own.stream != thread.stream == spt.stream


@on_all
def test_a_module_load_is_recorded(lab):
    [load] = lab.record("launches", "module").of(Kind.LOAD)
    assert (load.api.mangled, load.status) == ("hipModuleLoad", Status.DONE)
    assert load.call_ns > 0
