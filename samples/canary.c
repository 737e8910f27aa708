// Holds patterns in every class of register, keeps files, a pipe and a blocked signal, and checks them without pause
// until its stdin closes. It prints "ready" first and then the first fault, if there is one.
//
//   canary registers          checks only the registers, and makes hardly a system call
//   canary                    has one thread, so a tracer must interrupt the one that holds the patterns
//   canary LIBRARY THREADS    also runs threads that hold patterns and call the library's `launch` in turn
#include <cpuid.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define FILES 24
#define MAX_THREADS 16
#define REQUEST_STATE_PERMISSION 0x1023
#define AMX_TILE_DATA 18

enum { X87 = 1, SSE = 2, AVX = 4, AVX_512 = 0xe0, AMX = 0x60000 };
enum { FLAG_CARRY = 1, FLAG_ZERO = 0x40, FLAG_SIGN = 0x80, FLAG_DIRECTION = 0x400, FLAG_OVERFLOW = 0x800 };

typedef struct {
  uint64_t integers[14], flags, red_zone[16];
  _Alignas(64) uint8_t extended[16384];  // as XSAVE lays it out
} State;
_Static_assert(offsetof(State, flags) == 112 && offsetof(State, extended) == 256, "`hold` has these numbers");

// Loads a state, counts rcx down with instructions that change no flag, and stores the state that it then has.
void hold(const State *wanted, State *seen, uint64_t components, uint64_t rounds);
__asm__(
  ".macro each_integer move\n"
  "  .set place, 0\n"
  "  .irp register, rax, rbx, rdx, rsi, rbp, r8, r9, r10, r11, r12, r13, r14, r15\n"
  "    \\move \\register\n"
  "    .set place, place + 8\n"
  "  .endr\n"
  ".endm\n"
  ".macro load register\n mov place(%rdi), %\\register\n .endm\n"
  ".macro store register\n mov %\\register, place(%rdi)\n .endm\n"
  ".text\n"
  "hold:\n"
  "  .irp register, rbx, rbp, r12, r13, r14, r15, rdx, rsi\n push %\\register\n .endr\n"
  "  mov %edx, %eax\n xor %edx, %edx\n xrstor64 256(%rdi)\n"
  "  push 112(%rdi)\n popfq\n"
  "  .set at, 0\n .rept 16\n mov 120+at(%rdi), %rax\n mov %rax, at-128(%rsp)\n .set at, at+8\n .endr\n"
  "  each_integer load\n"
  "  mov 104(%rdi), %rdi\n"
  "1:lea -1(%rcx), %rcx\n jrcxz 2f\n jmp 1b\n"
  "2:mov (%rsp), %rcx\n mov %rdi, 104(%rcx)\n mov %rcx, %rdi\n"
  "  each_integer store\n"
  "  .set at, 0\n .rept 16\n mov at-128(%rsp), %rax\n mov %rax, 120+at(%rdi)\n .set at, at+8\n .endr\n"
  "  pushfq\n pop 112(%rdi)\n cld\n"
  "  pop %rax\n pop %rax\n xor %edx, %edx\n xsave64 256(%rdi)\n"
  "  fninit\n push $0x1f80\n ldmxcsr (%rsp)\n pop %rax\n"
  "  .irp register, r15, r14, r13, r12, rbp, rbx\n pop %\\register\n .endr\n"
  "  ret\n");

static uint64_t components;
static int (*launch)(int count);
static atomic_bool should_stop;

static void require(bool is_true, const char *what) {
  if (is_true) return;
  printf("changed: %s\n", what);
  _exit(1);
}

typedef struct {
  const char *name;
  unsigned offset, bytes;
} Part;

static Part part_of(int component, const char *name) {
  unsigned bytes = 0, offset = 0, unused;
  if (components >> component & 1) __cpuid_count(0xd, component, bytes, offset, unused, unused);
  return (Part){name, offset, bytes};
}

static void fill(void *at, size_t bytes, unsigned *seed) {
  for (uint8_t *byte = at; bytes--;) *byte++ = (uint8_t)(rand_r(seed) | 1);
}

typedef struct {
  State wanted, seen;
  Part parts[18];
} Patterns;

static Patterns *new_patterns(void) {
  Patterns *patterns = memset(aligned_alloc(64, sizeof *patterns), 0, sizeof *patterns);
  State *wanted = &patterns->wanted;
  unsigned seed = (unsigned)gettid();
  Part *part = patterns->parts;
  for (unsigned index = 0; index < 8; index++) *part++ = (Part){"an x87 register", 32 + 16 * index, 10};
  *part++ = (Part){"an SSE register", 160, 256};
  *part++ = part_of(2, "an AVX register");
  for (int component = 5; component <= 7; component++) *part++ = part_of(component, "an AVX-512 register");
  *part++ = part_of(AMX_TILE_DATA, "an AMX tile");
  for (const Part *each = patterns->parts; each < part; each++) fill(wanted->extended + each->offset, each->bytes, &seed);

  // Both units round towards zero, and the x87 stack is full.
  *part++ = (Part){"the x87 rounding mode or stack", 0, 5};
  memcpy(wanted->extended, (uint8_t[]){0x7f, 0x0f, 0, 0, 0xff}, 5);
  *part++ = (Part){"the SSE rounding mode", 24, 4};
  memcpy(wanted->extended + 24, &(uint32_t){0x7f80}, 4);
  *part = part_of(AMX_TILE_DATA - 1, "the AMX configuration");
  if (part->bytes) {
    uint8_t *configuration = wanted->extended + part->offset;
    configuration[0] = 1;
    for (int tile = 0; tile < 8; tile++) configuration[16 + 2 * tile] = 64, configuration[48 + tile] = 16;
  }
  memcpy(wanted->extended + 512, &components, sizeof components);
  fill(wanted->integers, sizeof wanted->integers, &seed);
  fill(wanted->red_zone, sizeof wanted->red_zone, &seed);
  wanted->flags = 0x202 | FLAG_CARRY | FLAG_ZERO | FLAG_SIGN | FLAG_DIRECTION | FLAG_OVERFLOW;
  return patterns;
}

static void check_registers(Patterns *patterns, uint64_t rounds) {
  const State *wanted = &patterns->wanted;
  State *seen = memset(&patterns->seen, 0, sizeof *seen);
  errno = EDOM;
  hold(wanted, seen, components, rounds);
  require(errno == EDOM, "errno");
  require(!memcmp(wanted->integers, seen->integers, sizeof seen->integers), "an integer register");
  require(wanted->flags == seen->flags, "a flag");
  require(!memcmp(wanted->red_zone, seen->red_zone, sizeof seen->red_zone), "the red zone");
  for (const Part *part = patterns->parts; part->name; part++)
    require(!memcmp(wanted->extended + part->offset, seen->extended + part->offset, part->bytes), part->name);
}

static void *hold_and_launch(void *unused) {
  for (Patterns *patterns = new_patterns(); !should_stop;) {
    check_registers(patterns, 20000);
    require(!launch(20), "the result of a launch");
  }
  return unused;
}

// Opens descriptors afresh, as a program does that has closed all that it inherited.
static void check_descriptors(void) {
  static int files[FILES];
  static bool are_open;
  for (int index = 0; index < FILES; index++) {
    int number = -1;
    if (are_open) {
      char text[32] = "";
      require(read(files[index], text, sizeof text) == 8 && !strcmp(text, "canary!"), "a file");
      close(number = files[index]);
    }
    files[index] = memfd_create("canary", 0);
    require(launch || !are_open || files[index] == number, "the number of a new descriptor");
    require(pwrite(files[index], "canary!", 8, 0) == 8, "a write");
  }
  are_open = true;
  int ends[2];
  require(!pipe(ends) && !close(ends[1]) && read(ends[0], &(char){0}, 1) == 0 && !close(ends[0]), "a pipe");
}

static void ignore(int number) { (void)number; }

static void check_signals(const sigset_t *blocked) {
  struct sigaction action;
  require(!sigaction(SIGSEGV, NULL, &action) && action.sa_handler == ignore, "the handler of SIGSEGV");
  require(!sigaction(SIGPIPE, NULL, &action) && action.sa_handler == SIG_DFL, "the handler of SIGPIPE");
  sigset_t mask;
  pthread_sigmask(SIG_SETMASK, NULL, &mask);
  for (int number = 1; number < NSIG; number++)
    require(sigismember(&mask, number) == sigismember(blocked, number), "the signal mask");
  // Any thread that does not block it ends the process.
  kill(getpid(), SIGTERM);
  require(sigtimedwait(blocked, NULL, &(struct timespec){0}) == SIGTERM, "who takes SIGTERM");
}

int main(int argc, char **argv) {
  setvbuf(stdout, NULL, _IOLBF, 0);
  uint32_t enabled, unused;
  __asm__("xgetbv" : "=a"(enabled), "=d"(unused) : "c"(0));
  bool may_use_amx = !syscall(SYS_arch_prctl, REQUEST_STATE_PERMISSION, AMX_TILE_DATA);
  components = enabled & (X87 | SSE | AVX | AVX_512 | (may_use_amx ? AMX : 0));
  sigset_t blocked;
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGTERM);
  pthread_sigmask(SIG_SETMASK, &blocked, NULL);
  sigaction(SIGSEGV, &(struct sigaction){.sa_handler = ignore, .sa_flags = (int)SA_RESETHAND}, NULL);

  pthread_t threads[MAX_THREADS];
  int thread_count = argc > 2 ? atoi(argv[2]) : 0;
  if (thread_count > MAX_THREADS || (thread_count && !(launch = dlsym(dlopen(argv[1], RTLD_NOW), "launch")))) {
    fprintf(stderr, "Name a library that has `launch`, and up to %d threads.\n", MAX_THREADS);
    return 2;
  }
  require(!launch || !launch(1), "the result of a launch");
  for (int index = 0; index < thread_count; index++) pthread_create(&threads[index], NULL, hold_and_launch, NULL);
  Patterns *patterns = new_patterns();
  puts("ready");
  while (!poll(&(struct pollfd){.fd = 0, .events = POLLIN}, 1, 0)) {
    check_registers(patterns, 2000000);
    if (argc == 2) continue;
    check_descriptors();
    check_signals(&blocked);
  }
  should_stop = true;
  for (int index = 0; index < thread_count; index++) pthread_join(threads[index], NULL);
  printf("intact%s\n", components & AMX ? ", with AMX" : "");
}
