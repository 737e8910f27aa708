// How the stand-in's ranks meet: in a file in shared memory, named by their communicator's id.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <functional>
#include <string>
#include <vector>

#include "../virtual_gpu/paced.h"

constexpr int MAX_RANKS = 64;

// One rank's side of a series of meetings. Nobody can be more than one meeting ahead, so two arrivals are kept.
struct Side {
  std::atomic<bool> is_connected;
  uint64_t meeting_count;
  struct {
    std::atomic<uint64_t> number;
    uint64_t purpose;
    int64_t time_ns;
  } arrivals[2];
};

struct Shared {
  std::atomic<int> joined_count;
  Side collectives[MAX_RANKS], splits[MAX_RANKS];
  Side sends[MAX_RANKS][MAX_RANKS], receives[MAX_RANKS][MAX_RANKS];  // by own rank, then by peer
};

// The last rank to come takes the name away. It stays mapped for good, since kernels may outlive their communicator.
inline Shared* join_shared(const std::string& id, int size) {
  const std::string name = "/dev/shm/rccl-stand-in-" + id;
  const int file = open(name.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
  void* memory = ftruncate(file, sizeof(Shared)) ? MAP_FAILED
                                                 : mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  if (memory == MAP_FAILED) return nullptr;
  auto* shared = static_cast<Shared*>(memory);
  if (++shared->joined_count == size) unlink(name.c_str());
  return shared;
}

inline void sleep_until(const std::function<bool()>& condition) {
  for (int pause_us = 100; !condition(); pause_us = std::min(2 * pause_us, 10'000)) usleep(pause_us);
}

struct Meeting {
  Side* own;
  std::vector<Side*> all;
  uint64_t purpose = 0;  // Ranks that come for different collectives wait for ever, as the real ones may.
  uint64_t number = 0;

  void arrive(int64_t time_ns) {
    number = ++own->meeting_count;
    auto& arrival = own->arrivals[number % 2];
    arrival.purpose = purpose;
    arrival.time_ns = time_ns;
    arrival.number = number;
  }

  bool has_come(const Side* side) const { return side->arrivals[number % 2].number == number; }

  int64_t last_arrival_ns() const {
    int64_t last_ns = 0;
    for (const Side* side : all) {
      if (!has_come(side) || side->arrivals[number % 2].purpose != purpose) return vgpu::END_NOT_KNOWN;
      last_ns = std::max(last_ns, side->arrivals[number % 2].time_ns);
    }
    return last_ns;
  }
};

// What one kernel does, each time that it runs. Never freed, since a graph may run it again.
struct Plan : vgpu::Pacer {
  std::vector<Meeting> meetings;
  int64_t transfer_ns = 0;
  bool is_running = false;

  Plan() : Pacer{[](Pacer* plan, int64_t start_ns, int64_t now_ns) { return static_cast<Plan*>(plan)->run(start_ns, now_ns); }} {}

  Meeting& meeting_of(Side* own, const std::vector<Side*>& all) {
    const auto found = std::find_if(meetings.begin(), meetings.end(), [&](const Meeting& each) { return each.own == own; });
    return found == meetings.end() ? meetings.emplace_back(Meeting{own, all}) : *found;
  }

  int64_t run(int64_t start_ns, int64_t now_ns) {
    if (!is_running)
      for (Meeting& meeting : meetings) meeting.arrive(start_ns);
    is_running = true;
    int64_t last_ns = start_ns;
    for (const Meeting& meeting : meetings) {
      const int64_t arrival_ns = meeting.last_arrival_ns();
      if (arrival_ns == vgpu::END_NOT_KNOWN) return vgpu::END_NOT_KNOWN;
      last_ns = std::max(last_ns, arrival_ns);
    }
    is_running = last_ns + transfer_ns > now_ns;
    return last_ns + transfer_ns;
  }
};
