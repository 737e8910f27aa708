// Prints what a launch costs its thread, in ns, for each line of stdin. As a library, stack_cost.py calls it.
// It launches on the stand-in for NVIDIA's driver, since a real launch varies by more than a stack costs.
#include <stdio.h>
#include <time.h>

// Well within the ring, which the recorder empties between two bursts.
enum { BURST = 1000, BURSTS = 50 };

int cuInit(unsigned);
int cuLaunchKernel(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void *, void *);

static double now_ns(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1e9 + time.tv_nsec;
}

__attribute__((noinline)) double cost_ns(int depth) {
  static struct { const char *name; int is_kernel; } function = {"kernel"};
  volatile char locals[160] = {0};
  if (depth) return cost_ns(depth - 1) + locals[0];
  cuInit(0);
  double least_ns = 1e18;
  for (int burst = 0; burst < BURSTS; burst++) {
    double began_ns = now_ns();
    for (int index = 0; index < BURST; index++) cuLaunchKernel(&function, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL);
    double took_ns = (now_ns() - began_ns) / BURST;
    least_ns = took_ns < least_ns ? took_ns : least_ns;
  }
  return least_ns;
}

int main(void) {
  for (; getchar() != EOF; fflush(stdout)) printf("%f\n", cost_ns(0));
}
