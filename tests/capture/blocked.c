// Its one thread blocks in the system call that the argument names, and then prints what that returned.
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

static unsigned char data[4 << 20];

static long block_in(const char *name) {
  struct iovec pieces[] = {{data, 100}, {data + 100, 1 << 20}, {data + 100 + (1 << 20), (3 << 20) - 100}};
  if (!strcmp(name, "write")) return write(0, data, sizeof data);
  if (!strcmp(name, "writev")) return writev(0, pieces, 3);
  if (!strcmp(name, "send")) return send(0, data, sizeof data, 0);
  if (!strcmp(name, "sendmsg")) return sendmsg(0, &(struct msghdr){.msg_iov = pieces, .msg_iovlen = 3}, 0);
  if (!strcmp(name, "recv")) return recv(0, data, 8, MSG_WAITALL);
  if (!strcmp(name, "poll")) return poll(&(struct pollfd){0, POLLIN}, 1, 600000);
  if (!strcmp(name, "nanosleep")) return nanosleep(&(struct timespec){2}, NULL);
  if (!strcmp(name, "sigwait")) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR1);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    return sigwaitinfo(&signals, NULL);
  }
  if (!strcmp(name, "epoll_wait")) {
    int watcher = epoll_create(1);
    epoll_ctl(watcher, EPOLL_CTL_ADD, 0, &(struct epoll_event){EPOLLIN});
    return epoll_wait(watcher, &(struct epoll_event){0}, 1, -1);
  }
  if (!strcmp(name, "timed read")) setsockopt(0, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){600}, sizeof(struct timeval));
  return read(0, data, 8);
}

int main(int argc, char **argv) {
  for (size_t index = 0; index < sizeof data; index++) data[index] = (unsigned char)(index % 251);
  puts("ready");
  fflush(stdout);
  errno = 0;
  long result = block_in(argv[argc - 1]);
  printf("%ld %d\n", result, errno);
}
