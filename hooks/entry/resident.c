#include "resident.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../core/names.h"
#include "../core/session.h"
#include "../stacks/python.h"
#include "../timing/collector.h"

Resident hiptrace_resident;
__attribute__((used)) _Atomic bool seeks_recorder;  // arrival.S reads it
_Atomic bool gpu_was_used;

// Plus one, so that 0 means none. A lent thread's descriptors mean nothing to any other thread, and end with it.
static _Thread_local int offered_fd;

// Not an initialiser, which would move the whole mailbox into the library's file.
__attribute__((constructor(101))) static void introduce(void) {
  hiptrace_resident.ring_bytes = sizeof(Ring);
  hiptrace_resident.libraries = &_r_debug;
  hiptrace_resident.magic = RING_MAGIC;
}

int hiptrace_offer_ring(void) {
  offered_fd = offered_fd ?: memfd_create("hiptrace-ring", MFD_CLOEXEC | MFD_ALLOW_SEALING) + 1;
  return offered_fd ? offered_fd - 1 : -errno;
}

void resident_withdraw_ring(void) {
  if (offered_fd) close(offered_fd - 1);
  offered_fd = 0;
}

// A signal handler may fork, so the three fork handlers take no lock and touch no thread-local storage.
static void after_fork_in_child(void) {
  is_silent = gpu_was_used;
  seeks_recorder = !is_silent;
  ring_map(ring, -1);
  collector_after_fork_in_child();
  names_after_fork();
  hiptrace_resident.waiting_threads = hiptrace_resident.mailbox.tid = 0;
  hiptrace_resident.mailbox.request = 0;
  if (is_silent) hiptrace_resident.state = STATE_SILENT;
}

// Sets errno if it fails.
static bool open_ring(int fd) {
  Ring *mapped = ring_map(ring, fd);
  if (!mapped || ring) return mapped;
  ring = mapped;
  pthread_atfork(collector_before_fork, collector_after_fork_in_parent, after_fork_in_child);
  return true;
}

// Where the ring can be opened, as pid << 32 | descriptor, or 0 if no recorder has it.
EXPORT uint64_t hiptrace_find_recorder(void) {
  const Seat *seat = ring ? ring_live_seat(ring) : NULL;
  return seat ? (uint64_t)seat->pid << 32 | seat->fd : 0;
}

// Once hiptrace has given the offered file its size. Returns -errno on failure.
EXPORT int hiptrace_accept_ring(void) {
  struct stat file;
  bool is_whole = !fstat(offered_fd - 1, &file) && file.st_size == sizeof(Ring);
  int status = !is_whole ? -EBADF : open_ring(offered_fd - 1) ? 0 : -errno;
  resident_withdraw_ring();
  return status;
}

void resident_await_visit(void) {
  hiptrace_resident.waiting_threads++;
  for (int polls = 0; !mailbox_serve(&hiptrace_resident.mailbox) && polls < MAILBOX_PATIENCE_POLLS; polls++)
    nanosleep(&(struct timespec){.tv_nsec = MAILBOX_POLL_NS}, NULL);
  hiptrace_resident.waiting_threads--;
}

typedef struct {
  const char *const *prefixes;
  int count;
} Census;

static int count_library(struct dl_phdr_info *library, size_t size, void *data) {
  (void)size;
  Census *census = data;
  const char *name = basename(library->dlpi_name);
  for (const char *const *prefix = census->prefixes; *prefix; prefix++) census->count += !strncmp(name, *prefix, strlen(*prefix));
  return 0;
}

static int count_libraries(const char *const *prefixes) {
  Census census = {prefixes, 0};
  dl_iterate_phdr(count_library, &census);
  return census.count;
}

int resident_count_runtimes(void) {
  return count_libraries((const char *const[]){"libamdhip64", "libcuda.so", "libroctx64", "librocprofiler-sdk-roctx",
                                               "libhiptrace-annotations", NULL});
}

// These are no reason to trace a process, but one that is traced must be told of them. PyTorch's may hold NCCL.
static int count_wanted_libraries(void) {
  return resident_count_runtimes() +
         count_libraries((const char *const[]){"libpython", "librccl", "libnccl", "libtorch_cuda.", "libtorch_hip.", NULL});
}

static _Atomic int known_runtimes;

static void watch_loader(Runtime *unused, Finder *find) {
  (void)unused, (void)find;
  known_runtimes = count_wanted_libraries();
}

// The dynamic loader calls an empty function, for debuggers, around every change to its list. A new library has been
// mapped by then, and its constructors have not run.
static void on_loader_event(Call *call) {
  (void)call;
  if (_r_debug.r_state == RT_DELETE) names_forget_addresses();
  if (_r_debug.r_state != RT_CONSISTENT) return;
  python_check_loaded();
  int count = count_wanted_libraries(), saved_errno = errno;
  if (count > atomic_exchange(&known_runtimes, count)) {
    hiptrace_resident.wants_hooks = true;
    if (ring_live_seat(ring)) resident_await_visit();
  }
  errno = saved_errno;
}

const Platform loader_platform = {
  .name = "loader", .import = watch_loader,
  .entries = (const Entry[]){{"_dl_debug_state", on_loader_event, ALWAYS | BARE}, {0}},
};
