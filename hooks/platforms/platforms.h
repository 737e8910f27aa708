// The libraries that hiptrace hooks.
#pragma once
#include "../core/runtime.h"

extern const Platform hip_platform, hsa_platform, cuda_platform, roctx_platform, annotations_platform, libc_platform;
extern const Platform python_platform, nccl_platform;
extern const Entry hip_entries[], hip_patterns[], cuda_entries[], cuda_patterns[];
