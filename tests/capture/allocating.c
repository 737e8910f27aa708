// Spends nearly all its time inside malloc, holding the arena's lock, until its stdin closes.
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

static atomic_int should_stop;

static void *await_end(void *unused) {
  getchar();
  should_stop = 1;
  return unused;
}

int main(void) {
  pthread_t thread;
  pthread_create(&thread, NULL, await_end, NULL);
  puts("ready");
  fflush(stdout);
  unsigned long count = 0, sum = 0;
  for (; !should_stop; sum += count++) {
    void *volatile block = malloc(5000 + count % 1000);
    free(block);
  }
  return (unsigned __int128)sum != (unsigned __int128)count * (count - 1) / 2;
}
