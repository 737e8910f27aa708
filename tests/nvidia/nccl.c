// Stands in for NCCL with one rank, over the stand-in for libcuda. It is linked into a library as PyTorch's may be,
// with or without exports, and `train` is that library's own code.
#include <stddef.h>
#include <stdint.h>

typedef struct { const char *name; int is_kernel; } Function;
typedef struct { unsigned grid[3], block[3], shared; void *stream; } Config;
typedef struct { char bytes[128]; } UniqueId;
enum { FLOAT32 = 7, INVALID_ARGUMENT = 4 };

int cuInit(int), cuStreamCreateWithPriority(void **, unsigned, int), cuStreamSynchronize(void *);
int cuLaunchKernelEx(Config *, Function *, void *, void *), cuMemcpyAsync(void *, const void *, size_t, void *);
int cuStreamBeginCapture_v2(void *, int), cuStreamEndCapture(void *, void **), cuGraphLaunch(void *, void *);
int cuGraphInstantiateWithFlags(void **, void *, uint64_t), cuGraphDestroy(void *);

static Function kernel = {"ncclDevKernel_SendRecv", 0};
static void *sending_stream;

int ncclCommInitRank(void **comm, int size, UniqueId id, int rank) { return *comm = &kernel, id.bytes[127] ? 0 : INVALID_ARGUMENT; }
int ncclCommCount(void *comm, int *size) { return *size = 1, 0; }
int ncclCommUserRank(void *comm, int *rank) { return *rank = 0; }
int ncclGroupStart(void) { return 0; }
int ncclSend(const void *from, size_t count, int type, int peer, void *comm, void *stream) { return sending_stream = stream, 0; }
int ncclGroupEnd(void) { return cuLaunchKernelEx(&(Config){{20, 1, 1}, {64, 1, 1}, 0, sending_stream}, &kernel, NULL, NULL); }

// With one rank, the real one copies at once, also in a group.
int ncclAllReduce(const void *from, void *to, size_t count, int type, int operation, void *comm, void *stream) {
  return cuMemcpyAsync(to, from, 4 * count, stream);
}

__attribute__((visibility("default"))) int train(void) {
  void *comm, *stream, *graph, *executable;
  static float from[8], to[8];
  return cuStreamCreateWithPriority(&stream, 1, 0) || ncclCommInitRank(&comm, 1, (UniqueId){.bytes[127] = 1}, 0) ||
         ncclGroupStart() || ncclAllReduce(from, to, 8, FLOAT32, 0, comm, stream) ||
         ncclSend(from, 2, FLOAT32, 0, comm, stream) || ncclGroupEnd() ||
         cuStreamBeginCapture_v2(stream, 0) || ncclAllReduce(from, to, 4, FLOAT32, 0, comm, stream) ||
         cuStreamEndCapture(stream, &graph) || cuGraphInstantiateWithFlags(&executable, graph, 0) || cuGraphDestroy(graph) ||
         cuGraphLaunch(executable, stream) || cuGraphLaunch(executable, stream) || cuStreamSynchronize(stream);
}
