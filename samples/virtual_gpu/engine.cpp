// Completes work when its modelled time has come, and logs it.
// The times follow from the model alone: a late engine delays the news of a result, never the result.
#include "engine.h"

#include <fcntl.h>
#include <pthread.h>

#include <algorithm>
#include <cstdio>
#include <mutex>
#include <string>
#include <thread>

#include "loader.h"

using namespace vgpu;

namespace {

constexpr int64_t TICK_NS = 50'000;
// The engine keeps ticking for this long after the last work, so that a steady stream never has to wake it.
constexpr int64_t LINGER_NS = 1'000'000;
// A program can change a signal through a pointer, which rings nothing.
constexpr int64_t LONGEST_SLEEP_NS = 50'000'000;
// A kernel that waits for other processes is asked ever more rarely, so that many can wait on few cores.
constexpr int64_t MIN_POLL_NS = 200'000, MAX_POLL_NS = 10'000'000;

struct Ended {
  Signal* done;
  int64_t start_ns, end_ns;
};

struct Engine {
  std::mutex lock;
  std::vector<Lane*> lanes;
  int lanes_made = 0;
  std::atomic<int64_t> last_work_ns{0};
  std::vector<Ended> ended;
  int log_fd = -1;
  pid_t pid = 0;
  std::string log_lines;
  Bell news;
};
Engine& engine = *new Engine;  // Never destroyed: its thread runs during exit.

void log(const Lane& lane, const Work& work, int64_t start_ns, int64_t end_ns) {
  char fields[128];
  snprintf(fields, sizeof fields, "%d %d %d %ld %ld %s ", engine.pid, lane.device, lane.number, start_ns, end_ns,
           work.kind);
  engine.log_lines += fields;
  engine.log_lines += work.kernel_object ? kernel_name(work.kernel_object) : "-";
  engine.log_lines += '\n';
}

// Takes the lane's work that has ended by now, and returns when its next work ends.
int64_t take_ended(Lane& lane, int64_t now) {
  while (const auto work = lane.peek()) {
    const int64_t start_ns = std::max(lane.free_from_ns, work->ready_ns);
    const int64_t end_ns = work->pacer ? work->pacer->end_ns(work->pacer, start_ns, now) : start_ns + work->duration_ns;
    if (end_ns == END_NOT_KNOWN) return now + std::clamp((now - start_ns) / 16, MIN_POLL_NS, MAX_POLL_NS);
    if (end_ns > now) return end_ns;
    lane.pop();
    lane.free_from_ns = end_ns;
    engine.ended.push_back({work->done, start_ns, end_ns});
    if (engine.log_fd >= 0) log(lane, *work, start_ns, end_ns);
  }
  return NEVER;
}

// The log comes first, in one append, so that it holds all that the program has seen end however the
// program dies, and so that processes which share it never split each other's lines.
void publish_ended() {
  if (!engine.log_lines.empty() && write(engine.log_fd, engine.log_lines.data(), engine.log_lines.size()) < 0)
    perror("VGPU_LOG");
  engine.log_lines.clear();
  for (const auto& [done, start_ns, end_ns] : engine.ended)
    if (done) done->complete(start_ns, end_ns);
  engine.ended.clear();
}

// Returns when the next work ends. The caller holds the lock.
int64_t advance() {
  for (const int64_t now = now_ns();;) {  // What ends in one lane can release another.
    int64_t next_ns = NEVER;
    for (Lane* lane : engine.lanes) next_ns = std::min(next_ns, take_ended(*lane, now));
    if (engine.ended.empty()) return next_ns;
    engine.last_work_ns = now;
    publish_ended();
  }
}

[[noreturn]] void run() {
  for (;;) {
    const bool is_idle = now_ns() - engine.last_work_ns > LINGER_NS;
    const uint32_t ticket = is_idle ? engine.news.listen() : 0;
    std::unique_lock guard(engine.lock);
    const int64_t next_ns = advance();
    guard.unlock();
    if (is_idle)
      engine.news.sleep(ticket, std::clamp(next_ns - now_ns(), int64_t{0}, LONGEST_SLEEP_NS));
    else
      std::this_thread::sleep_for(std::chrono::nanoseconds(TICK_NS));
  }
}

// As on a real GPU, a forked child does not inherit the work in flight.
void forget_work_in_child() {
  engine.lanes.clear();
  engine.lock.unlock();
}

}  // namespace

void vgpu::start_engine() {
  static std::once_flag once;
  std::call_once(once, [] {
    engine.pid = getpid();
    if (const char* path = getenv("VGPU_LOG")) {
      engine.log_fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
      if (engine.log_fd < 0) perror(path);
    }
    pthread_atfork([] { engine.lock.lock(); }, [] { engine.lock.unlock(); }, forget_work_in_child);
    atexit(vgpu_await_handlers);  // Enough where the runtime was loaded by dlopen.
    std::thread(run).detach();
    std::thread(call_handlers).detach();
  });
}

void vgpu::add_lane(Lane* lane) {
  std::lock_guard guard(engine.lock);
  lane->number = engine.lanes_made++;
  engine.lanes.push_back(lane);
}

void vgpu::remove_lane(Lane* lane) {
  std::lock_guard guard(engine.lock);
  std::erase(engine.lanes, lane);
}

void vgpu::wake_engine() { engine.news.ring(); }

void vgpu::help_engine() {
  if (std::unique_lock guard{engine.lock, std::try_to_lock}) advance();
}
