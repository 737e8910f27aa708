// `hiptrace run` preloads this library into everything that it starts. A process that is about to use a GPU calls
// the recorder and waits to be hooked. Every other process pays a few system calls.
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "resident.h"

// From HIPTRACE_GATE, before the program can change it: "NAME-TOKEN-FILTERS:" for each `hiptrace run` around it.
static char gates[512];

// Sent with the file for the ring and, if the process may open that, its own memory. So the recorder needs no right
// to ptrace it.
typedef struct {
  char token[32];
  const Resident *resident;
} Hello;

static int count_seccomp_filters(void) {
  char status[4096] = "";
  int file = open("/proc/thread-self/status", O_RDONLY | O_CLOEXEC), count = 0;
  if (read(file, status, sizeof status - 1) > 0) {
    const char *line = strstr(status, "Seccomp_filters:") ?: strstr(status, "Seccomp:");
    if (line) count = atoi(strchr(line, ':') + 1);
  }
  close(file);
  return count;
}

static bool send_hello(int connection, Hello hello) {
  int files[] = {hiptrace_offer_ring(), open("/proc/thread-self/mem", O_RDWR | O_CLOEXEC)};
  size_t bytes = files[1] < 0 ? sizeof *files : sizeof files;
  _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof files)] = {0};
  struct msghdr message = {.msg_iov = &(struct iovec){&hello, sizeof hello}, .msg_iovlen = 1,
                           .msg_control = control, .msg_controllen = CMSG_SPACE(bytes)};
  struct cmsghdr *header = CMSG_FIRSTHDR(&message);
  *header = (struct cmsghdr){.cmsg_len = CMSG_LEN(bytes), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  memcpy(CMSG_DATA(header), files, bytes);
  bool is_sent = sendmsg(connection, &message, MSG_NOSIGNAL) == sizeof hello;
  close(files[1]);
  return is_sent;
}

static bool call_recorder(const char *name, Hello hello) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  int name_bytes = snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "hiptrace-%s", name);
  socklen_t address_bytes = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)name_bytes);
  int connection = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  struct ucred peer;
  // Anyone may take the socket's name once the recorder has ended, so only this user and root are told anything.
  bool is_trusted = !connect(connection, (struct sockaddr *)&address, address_bytes) &&
                    !getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) &&
                    (peer.uid == geteuid() || peer.uid == 0);
  // Yama lets only ancestors stop threads unless it is told otherwise, and the recorder is none.
  if (is_trusted) prctl(PR_SET_PTRACER, peer.pid);
  bool is_called = is_trusted && send_hello(connection, hello);
  close(connection);
  return is_called;
}

static void wait_to_be_found(void) {
  hiptrace_resident.state = STATE_UNANNOUNCED;
  resident_await_visit();
}

static void pass_one_gate(const char *gate) {
  Hello hello = {.resident = &hiptrace_resident};
  char name[32];
  int recorders_filters;
  bool is_known = sscanf(gate, "%31[0-9a-f]-%31[0-9a-f]-%d", name, hello.token, &recorders_filters) == 3;
  // A filter that the recorder does not live under might kill the process for opening a socket.
  if (!is_known || count_seccomp_filters() > recorders_filters) wait_to_be_found();
  else if (call_recorder(name, hello)) resident_await_visit();
  else hiptrace_resident.state = STATE_UNANNOUNCED;
  resident_withdraw_ring();
}

void gate_pass(void) {
  static _Atomic pid_t passed;
  if (!*gates || atomic_exchange(&passed, getpid()) == getpid()) return;
  int saved_errno = errno, cancel_state;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
  for (const char *gate = gates, *end; (end = strchr(gate, ':')); gate = end + 1) pass_one_gate(gate);
  pthread_setcancelstate(cancel_state, NULL);
  errno = saved_errno;
}

// NVIDIA's driver calls this in cuInit, because CUDA_INJECTION64_PATH names this library.
EXPORT int InitializeInjection(void) {
  gate_pass();
  return 1;
}

// Python calls this when it has loaded the library behind `hiptrace.range`.
EXPORT void hiptrace_pass_gate(void) { gate_pass(); }

// HIP calls this at the program's first call, however it was loaded.
EXPORT int hsa_init(void) {
  gate_pass();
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
  if (gettid() != getpid()) return;  // not preloaded, but loaded by a lent thread
  int saved_errno = errno;
  snprintf(gates, sizeof gates, "%s", secure_getenv("HIPTRACE_GATE") ?: "unknown:");
  hiptrace_resident.state = STATE_WILL_CALL;
  if (resident_count_runtimes() || has_gpu_section()) gate_pass();
  errno = saved_errno;
}
