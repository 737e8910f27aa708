"""Uses the stand-in for libcuda as a CUDA runtime would. With "wait", it first waits for a line."""

import ctypes
import sys
from ctypes import byref, c_double, c_float, c_int, c_long, c_size_t, c_uint, c_void_p


class Function(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("is_kernel", c_int))


class Config(ctypes.Structure):
    _fields_ = (("grid", c_uint * 3), ("block", c_uint * 3), ("shared", c_uint), ("stream", c_void_p))


class Array3D(ctypes.Structure):
    _fields_ = (("extent", c_size_t * 3), ("format", c_uint), ("channels", c_uint), ("flags", c_uint))


cuda = ctypes.CDLL(sys.argv[1])
cuda.cuInit(0)
stream, device, pinned, nodes = c_void_p(), c_void_p(), c_void_p(), c_long()
cuda.cuStreamCreateWithPriority(byref(stream), 1, 0)
scale, tile = Function(b"_Z5scaleIfEvPT_", 0), Function(b"tile", 1)
if "wait" in sys.argv:
    print("ready", flush=True)
    sys.stdin.readline()

cuda.cuMemAlloc_v2(byref(device), 4096)
cuda.cuMemHostAlloc(byref(pinned), 1024, 0)
cuda.cuMemcpyAsync(device, pinned, 1024, stream)
cuda.cuMemsetD32Async(device, 0, 100, stream)
for _ in range(300):
    cuda.cuLaunchKernel(byref(scale), 10, 5, 2, 32, 4, 1, 512, stream, None, None)
cuda.cuDevicePrimaryCtxRelease_v2(0)
cuda.cuLaunchKernel_ptsz(byref(tile), 20, 1, 1, 64, 1, 1, 0, None, None, None)
cuda.cuLaunchCooperativeKernel(byref(tile), 30, 1, 1, 64, 1, 1, 0, None, None)
cuda.cuLaunchKernel(byref(tile), 60, 1, 1, 64, 1, 1, 0, stream, None, None)
cuda.cuLaterWork(stream)
cuda.cuLaunchKernelEx(byref(Config((40, 1, 1), (64, 1, 1), 8, stream)), byref(tile), None, None)
refused = cuda.cuLaunchKernel(byref(tile), 0, 1, 1, 64, 1, 1, 0, stream, None, None)
cuda.cuStreamBeginCapture_v2(stream, 0)
cuda.cuLaunchKernel(byref(scale), 1, 1, 1, 32, 1, 1, 0, stream, None, None)
cuda.cuStreamEndCapture(stream, byref(nodes))
cuda.cuGraphLaunch(None, stream)
cuda.cuStreamSynchronize(stream)
cuda.cuMemcpyDtoH_v2(ctypes.create_string_buffer(256), device, 256)
cuda.cuMemFree_v2(device)
array, mipmap, two_floats = c_void_p(), c_void_p(), Array3D((8, 4, 2), 0x20, 2, 0)
cuda.cuArray3DCreate_v2(byref(array), byref(two_floats))
cuda.cuMipmappedArrayCreate(byref(mipmap), byref(two_floats), 3)
cuda.cuArrayDestroy(array)
cuda.cuDevicePrimaryCtxReset_v2(0)
cuda.cuLaunchKernel(byref(tile), 50, 1, 1, 64, 1, 1, 0, None, None, None)
cuda.cuLaterFailure()
cuda.cuLibraryUnload()
cuda.cuLaterSum.restype = c_double
total = cuda.cuLaterSum(c_float(0.5), *[c_long(1)] * 6, c_double(0.25), *[c_long(2)] * 10)
print(f"refused {refused}, captured {nodes.value}, sum {total}")
