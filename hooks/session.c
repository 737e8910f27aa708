#include "session.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "collector.h"
#include "names.h"

Ring *ring;
_Atomic bool seeks_recorder;
bool is_silent;
_Thread_local Thread this_thread;

static int ring_fd = -1;
static ino_t ring_inode;

// The program may have closed the descriptor, and its number may now be the program's.
static bool holds_ring_fd(void) {
  struct stat status;
  return !fstat(ring_fd, &status) && status.st_ino == ring_inode && status.st_size == sizeof(Ring);
}

static bool open_ring(void) {
  // Caches tell recordings apart by their number, so the numbers must go on.
  uint32_t last_epoch = ring ? ring->last_epoch : 0;
  Ring *created = ring_create(ring, &ring_fd);
  struct stat status;
  if (!created || fstat(ring_fd, &status)) return false;
  created->last_epoch = last_epoch;
  ring_inode = status.st_ino;
  ring = created;
  return true;
}

static bool gpu_was_used(void) {
  for (size_t index = 0; runtime_at(index); index++)
    if (runtime_at(index)->started) return true;
  return false;
}

static void after_fork_in_child(void) {
  if (holds_ring_fd()) close(ring_fd);
  ring_fd = -1;
  this_thread = (Thread){.inside = this_thread.inside};
  collector_after_fork();
  names_after_fork();
  is_silent = is_silent || gpu_was_used() || !open_ring();
  seeks_recorder = !is_silent;
  if (is_silent)
    mmap(ring, sizeof(Ring), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0);
}

// Called by the agent before it installs a hook. Returns whether a recorder can now open the ring.
EXPORT bool hiptrace_open(void) {
  if (!ring) return open_ring() && !pthread_atfork(NULL, NULL, after_fork_in_child);
  return !is_silent && (holds_ring_fd() || open_ring());
}

void session_seek_recorder(void) {
  void (*wait_for_recorder)(void) = dlsym(RTLD_DEFAULT, "hiptrace_gate");
  if (wait_for_recorder) wait_for_recorder();
  else dlerror();
  seeks_recorder = false;
}

void session_join(Thread *thread, uint16_t epoch) {
  char name[16] = "";
  prctl(PR_GET_NAME, name);
  thread->epoch = epoch;
  thread->tid = (uint32_t)syscall(SYS_gettid);
  thread->range_depth = 0;
  thread->launch_site = NULL;
  thread->is_configured = false;
  ring_put_fact(ring, epoch, (Fact){FACT_THREAD, .numbers = {thread->tid}}, name, strlen(name));
}

void session_check_recorder(void) {
  // A recorder holds a lock on the ring from before it sets the epoch, and the kernel frees that if it dies.
  uint32_t epoch = ring->epoch;
  struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
  if (epoch && holds_ring_fd() && !fcntl(ring_fd, F_OFD_GETLK, &lock) && lock.l_type == F_UNLCK)
    atomic_compare_exchange_strong(&ring->epoch, &epoch, 0);
}

void session_note(uint16_t epoch, const char *text) {
  ring_put_fact(ring, epoch, (Fact){.what = FACT_NOTE}, text, strlen(text));
}
