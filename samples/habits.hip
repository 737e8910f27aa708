// The habits of services, each of which a tracer could trip over.
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <thread>
#include <vector>

#include "sample.h"

extern "C" __global__ void tick() {}
extern "C" __global__ void slow() {}

#define REQUIRE(condition) check(!(condition), #condition, __FILE__, __LINE__)

static void ticks(long count, hipStream_t stream = nullptr) {
  while (count--) tick<<<10, 64, 0, stream>>>();
  CHECK(hipStreamSynchronize(stream));
}

static std::vector<int> files;

static void close_all_and_open_own(long count) {
  closefrom(3);
  for (files.clear(); count--;) {
    files.push_back(open(("own-" + std::to_string(count)).c_str(), O_RDWR | O_CREAT | O_TRUNC, 0600));
    REQUIRE(pwrite(files.back(), "untouched", 9, 0) == 9);
  }
}

static void check_files(long) {
  for (const int file : files) {
    char text[32] = "";
    REQUIRE(lseek(file, 0, SEEK_CUR) == 0 && pread(file, text, sizeof text, 0) == 9 && std::string(text) == "untouched");
  }
}

static void filter_call(long number, unsigned verdict) {
  sock_filter code[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ, unsigned(number), 0, 1),
                        BPF_STMT(BPF_RET, verdict), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};
  sock_fprog program = {std::size(code), code};
  REQUIRE(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
  REQUIRE(!syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &program));
}

static void limit(int resource, rlim_t most) {
  const rlimit both = {most, most};
  REQUIRE(!setrlimit(resource, &both));
}

static sigset_t only(int number) {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, number);
  return signals;
}

// The handler interrupts a thread that has never called HIP, and that is nearly always inside malloc.
static void signal_allocating_thread(void (*handler)(int)) {
  signal(SIGUSR1, handler);
  static std::atomic<long> rounds;
  std::thread thread([] {
    for (;; rounds++) {
      void* volatile block = malloc(5000 + rounds % 1000);
      free(block);
    }
  });
  while (rounds < 1000) continue;
  pthread_kill(thread.native_handle(), SIGUSR1);
  thread.join();
}

static void jump_out_of_wait(long) {
  static sigjmp_buf back;
  static const pthread_t waiting = pthread_self();
  signal(SIGALRM, [](int) {
    if (pthread_equal(pthread_self(), waiting)) siglongjmp(back, 1);
    pthread_kill(waiting, SIGALRM);
  });
  if (sigsetjmp(back, 1)) return;
  const hipStream_t stream = new_stream();
  const hipEvent_t event = new_event();
  slow<<<1 << 30, 1, 0, stream>>>();
  CHECK(hipEventRecord(event, stream));
  ualarm(100'000, 0);
  CHECK(hipEventSynchronize(event));
}

static void use_brief_streams(long count) {
  const size_t before = mallinfo2().uordblks;
  while (count--) {
    const hipStream_t stream = new_stream();
    ticks(30, stream);
    CHECK(hipStreamDestroy(stream));
  }
  printf("%ld\n", long(mallinfo2().uordblks - before));
}

static int run(int argc, char** argv) {
  return run_steps(argc, argv, {
    {"tick", [](long count) { ticks(count); }},
    {"close_all", close_all_and_open_own},
    {"check_files", check_files},
    {"block", [](long number) { const sigset_t set = only(number); pthread_sigmask(SIG_BLOCK, &set, nullptr); }},
    {"await", [](long number) { const sigset_t set = only(number); printf("got %d\n", sigwaitinfo(&set, nullptr)); }},
    {"kill_for", [](long number) { filter_call(number, SECCOMP_RET_KILL_PROCESS); }},
    {"fail_for", [](long number) { filter_call(number, SECCOMP_RET_ERRNO | EPERM); }},
    {"file_size", [](long bytes) { limit(RLIMIT_FSIZE, bytes); }},
    {"no_descriptors", [](long) { limit(RLIMIT_NOFILE, 64); while (open("/dev/null", O_RDONLY) >= 0) continue; }},
    {"no_threads", [](long) { limit(RLIMIT_NPROC, 1); }},
    {"no_writable_code", [](long) { printf("%d\n", prctl(65 /* PR_SET_MDWE */, 1, 0, 0, 0)); }},
    {"become", [](long id) { REQUIRE(!setgid(id) && !setuid(id)); }},
    {"chroot", [](long) { REQUIRE(!chroot(".")); }},
    {"daemon", [](long) { REQUIRE(!daemon(1, 1)); }},
    {"exec", [&](long) { execl(argv[0], argv[0], nullptr); }},
    {"system", [](long) { REQUIRE(!system("sh script")); }},
    {"exit_in_handler", [](long) { signal_allocating_thread([](int) { _exit(7); }); }},
    {"jump_out_of_wait", jump_out_of_wait},
    {"brief_streams", use_brief_streams},
    {"sleep", [](long ms) { usleep(ms * 1000); }},
    {"pid", [](long) { printf("%d\n", getpid()); }},
    {"_exit", [](long status) { _exit(status); }},
  });
}

// With MAIN_THREAD_ENDS set, the steps run on another thread once the main one has ended.
int main(int argc, char** argv) {
  if (!getenv("MAIN_THREAD_ENDS")) return run(argc, argv);
  std::thread([=, main_thread = pthread_self()] {
    pthread_join(main_thread, nullptr);
    exit(run(argc, argv));
  }).detach();
  pthread_exit(nullptr);
}
