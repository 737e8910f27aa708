// Preloaded into everything that `hiptrace run` starts. It holds a process that is about to use a GPU until the
// recorder has hooked it, and costs every other process a few system calls.
#include <dlfcn.h>
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))
// The recorder sends a byte now and then while it works. One that is stopped must not hold the program.
#define MAX_SILENCE_MS 1500
#define LOADER_PROBE_NS 200000000

static struct sockaddr_un recorder = {.sun_family = AF_UNIX};

static void *touch_loader(void *unused) {
  dladdr(&recorder, &(Dl_info){0});
  return unused;
}

// Frida cannot load its agent while this thread is in a constructor that dlopen runs.
static bool loader_is_held(void) {
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t thread;
  int failed = pthread_create(&thread, NULL, touch_loader, NULL);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (failed) return false;
  struct timespec deadline;
  clock_gettime(CLOCK_REALTIME, &deadline);
  deadline.tv_nsec += LOADER_PROBE_NS;
  deadline.tv_sec += deadline.tv_nsec / 1000000000;
  deadline.tv_nsec %= 1000000000;
  return pthread_timedjoin_np(thread, NULL, &deadline) && !pthread_detach(thread);
}

static void call_recorder(bool can_wait) {
  int connection = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  struct ucred peer;
  if (!connect(connection, (struct sockaddr *)&recorder, sizeof recorder) &&
      !getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer})) {
    prctl(PR_SET_PTRACER, peer.pid);  // Yama allows only ancestors unless told, and the recorder is none
    char byte = can_wait ? 'w' : 'l';
    bool waiting = send(connection, &byte, 1, MSG_NOSIGNAL) == 1 && can_wait;
    while (waiting) {
      int ready = poll(&(struct pollfd){connection, POLLIN}, 1, MAX_SILENCE_MS);
      waiting = ready < 0 ? errno == EINTR : ready && read(connection, &byte, 1) == 1;
    }
  }
  close(connection);
}

static void pass_gate(bool may_hold_loader) {
  static _Atomic pid_t passed;
  int saved_errno = errno;
  if (*recorder.sun_path && atomic_exchange(&passed, getpid()) != getpid())
    call_recorder(!may_hold_loader || !loader_is_held());
  errno = saved_errno;
}

// For a forked child that already has the hooks.
EXPORT void hiptrace_gate(void) { pass_gate(false); }

// NVIDIA's driver calls this in cuInit, because CUDA_INJECTION64_PATH names this library.
EXPORT int InitializeInjection(void) {
  pass_gate(true);
  return 1;
}

// HIP calls this at the program's first call, however it was loaded.
EXPORT int hsa_init(void) {
  pass_gate(true);
  int (*real)(void) = dlsym(RTLD_NEXT, "hsa_init");
  // A library loaded with RTLD_LOCAL is not next, so ask what the caller itself was linked against.
  Dl_info caller;
  void *library = real || !dladdr(__builtin_return_address(0), &caller) ? NULL
                                                                         : dlopen(caller.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  if (library) real = dlsym(library, "hsa_init");
  if ((!real || real == hsa_init) && (library = dlopen("libhsa-runtime64.so.1", RTLD_LAZY | RTLD_NOLOAD)))
    real = dlsym(library, "hsa_init");
  dlerror();
  return real && real != hsa_init ? real() : 0x1000;  // HSA_STATUS_ERROR
}

static int is_runtime(struct dl_phdr_info *library, size_t size, void *unused) {
  (void)size, (void)unused;
  const char *name = strrchr(library->dlpi_name, '/') ?: library->dlpi_name;
  return strstr(name, "libamdhip64") || strstr(name, "libroctx64") || strstr(name, "librocprofiler-sdk-roctx");
}

// A program can hold GPU code and define HIP's entry points itself.
static bool has_gpu_section(void) {
  int file = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
  Elf64_Ehdr header;
  Elf64_Shdr names;
  char text[4096];
  ssize_t bytes = 0;
  if (pread(file, &header, sizeof header, 0) == sizeof header && header.e_shoff &&
      pread(file, &names, sizeof names, (off_t)(header.e_shoff + header.e_shstrndx * sizeof names)) == sizeof names)
    bytes = pread(file, text, names.sh_size < sizeof text ? names.sh_size : sizeof text, (off_t)names.sh_offset);
  close(file);
  return bytes > 0 && (memmem(text, (size_t)bytes, ".hip_fatbin", 11) || memmem(text, (size_t)bytes, ".hipFatBin", 10));
}

__attribute__((constructor)) static void start(void) {
  int saved_errno = errno;
  snprintf(recorder.sun_path, sizeof recorder.sun_path, "%s", getenv("HIPTRACE_GATE") ?: "");
  if (*recorder.sun_path && (dl_iterate_phdr(is_runtime, NULL) || has_gpu_section())) pass_gate(false);
  errno = saved_errno;
}
