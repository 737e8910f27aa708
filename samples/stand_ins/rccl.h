// The part of RCCL's and NCCL's interface that the stand-in has. Names, values and layouts are the real ones.
#pragma once

#include <hip/hip_runtime.h>

extern "C" {

using ncclComm_t = struct ncclComm*;
struct ncclUniqueId { char internal[128]; };
enum ncclResult_t { ncclSuccess, ncclUnhandledCudaError, ncclSystemError, ncclInternalError, ncclInvalidArgument,
                    ncclInvalidUsage, ncclRemoteError, ncclInProgress };
enum ncclDataType_t { ncclInt8, ncclUint8, ncclInt32, ncclUint32, ncclInt64, ncclUint64, ncclFloat16, ncclFloat32,
                      ncclFloat64, ncclBfloat16, ncclNumTypes };
enum ncclRedOp_t { ncclSum };
// How the real one begins.
struct ncclConfig_t {
  size_t size = sizeof(ncclConfig_t);
  unsigned magic = 0xcafebeef, version = 21400;
  int blocking = 1;
};
constexpr int NCCL_SPLIT_NOCOLOR = -1;

ncclResult_t ncclGetUniqueId(ncclUniqueId*);
ncclResult_t ncclCommInitRank(ncclComm_t*, int size, ncclUniqueId, int rank);
ncclResult_t ncclCommInitRankConfig(ncclComm_t*, int size, ncclUniqueId, int rank, ncclConfig_t*);
ncclResult_t ncclCommInitRankScalable(ncclComm_t*, int size, int rank, int id_count, ncclUniqueId*, ncclConfig_t*);
ncclResult_t ncclCommInitAll(ncclComm_t*, int size, const int* devices);
ncclResult_t ncclCommSplit(ncclComm_t, int color, int order, ncclComm_t*, ncclConfig_t*);
ncclResult_t ncclCommShrink(ncclComm_t, int* excluded, int excluded_count, ncclComm_t*, ncclConfig_t*, int flags);
ncclResult_t ncclCommDestroy(ncclComm_t);
ncclResult_t ncclCommAbort(ncclComm_t);
ncclResult_t ncclCommCount(ncclComm_t, int*);
ncclResult_t ncclCommUserRank(ncclComm_t, int*);
ncclResult_t ncclCommCuDevice(ncclComm_t, int*);
ncclResult_t ncclCommGetAsyncError(ncclComm_t, ncclResult_t*);

ncclResult_t ncclGroupStart();
ncclResult_t ncclGroupEnd();
ncclResult_t ncclAllReduce(const void*, void*, size_t count, ncclDataType_t, ncclRedOp_t, ncclComm_t, hipStream_t);
ncclResult_t ncclReduceScatter(const void*, void*, size_t count, ncclDataType_t, ncclRedOp_t, ncclComm_t, hipStream_t);
ncclResult_t ncclReduce(const void*, void*, size_t count, ncclDataType_t, ncclRedOp_t, int root, ncclComm_t, hipStream_t);
ncclResult_t ncclAllGather(const void*, void*, size_t count, ncclDataType_t, ncclComm_t, hipStream_t);
ncclResult_t ncclBroadcast(const void*, void*, size_t count, ncclDataType_t, int root, ncclComm_t, hipStream_t);
ncclResult_t ncclBcast(void*, size_t count, ncclDataType_t, int root, ncclComm_t, hipStream_t);
ncclResult_t ncclGather(const void*, void*, size_t count, ncclDataType_t, int root, ncclComm_t, hipStream_t);
ncclResult_t ncclScatter(const void*, void*, size_t count, ncclDataType_t, int root, ncclComm_t, hipStream_t);
ncclResult_t ncclAllToAll(const void*, void*, size_t count, ncclDataType_t, ncclComm_t, hipStream_t);
ncclResult_t ncclAllToAllv(const void*, const size_t* send_counts, const size_t* send_offsets, void*,
                           const size_t* receive_counts, const size_t* receive_offsets, ncclDataType_t, ncclComm_t,
                           hipStream_t);
ncclResult_t ncclSend(const void*, size_t count, ncclDataType_t, int peer, ncclComm_t, hipStream_t);
ncclResult_t ncclRecv(void*, size_t count, ncclDataType_t, int peer, ncclComm_t, hipStream_t);

}  // extern "C"
