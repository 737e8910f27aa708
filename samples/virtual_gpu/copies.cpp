// Copy engines, one for each pair of agents. They do move the bytes.
#include <algorithm>
#include <deque>
#include <map>
#include <mutex>

#include "engine.h"

using namespace vgpu;

namespace {

struct Copy {
  void* to;
  const void* from;
  int64_t bytes, submitted_ns;
  std::vector<hsa_signal_t> awaited;
  Signal* done;
};

class CopyEngine : public Lane {
 public:
  explicit CopyEngine(uint64_t agent) : Lane(agent) {}

  void push(Copy copy) {
    std::lock_guard guard(lock_);
    copies_.push_back(std::move(copy));
  }

  std::optional<Work> peek() override {
    std::lock_guard guard(lock_);
    if (copies_.empty()) return {};
    const Copy& copy = copies_.front();
    int64_t ready_ns = copy.submitted_ns + model().doorbell_ns;
    for (const hsa_signal_t signal : copy.awaited) {
      if (Signal::of(signal)->value != 0) return {};
      ready_ns = std::max(ready_ns, Signal::of(signal)->end_ns);
    }
    return Work{"copy", ready_ns, model().copy_setup_ns + copy.bytes / model().copy_bytes_per_ns, copy.done};
  }

  void pop() override {
    std::unique_lock guard(lock_);
    const Copy copy = std::move(copies_.front());
    copies_.pop_front();
    guard.unlock();
    memmove(copy.to, copy.from, copy.bytes);
  }

 private:
  std::mutex lock_;
  std::deque<Copy> copies_;
};

CopyEngine& engine_between(uint64_t from, uint64_t to) {
  static std::mutex lock;
  static auto& engines = *new std::map<std::pair<uint64_t, uint64_t>, CopyEngine>;
  std::lock_guard guard(lock);
  const auto [found, is_new] = engines.try_emplace({from, to}, std::max({from, to, FIRST_GPU_AGENT}));
  if (is_new) add_lane(&found->second);
  return found->second;
}

}  // namespace

hsa_status_t hsa_amd_memory_async_copy(void* to, hsa_agent_t to_agent, const void* from, hsa_agent_t from_agent,
                                       size_t bytes, uint32_t count, const hsa_signal_t* awaited,
                                       hsa_signal_t done) {
  engine_between(from_agent.handle, to_agent.handle)
      .push({to, from, static_cast<int64_t>(bytes), now_ns(), {awaited, awaited + count}, Signal::of(done)});
  wake_engine();
  return HSA_STATUS_SUCCESS;
}

// These two are newer than Debian's headers.
extern "C" hsa_status_t hsa_amd_memory_async_copy_on_engine(void* to, hsa_agent_t to_agent, const void* from,
                                                            hsa_agent_t from_agent, size_t bytes, uint32_t count,
                                                            const hsa_signal_t* awaited, hsa_signal_t done, int,
                                                            bool) {
  return hsa_amd_memory_async_copy(to, to_agent, from, from_agent, bytes, count, awaited, done);
}

extern "C" hsa_status_t hsa_amd_memory_copy_engine_status(hsa_agent_t, hsa_agent_t, uint32_t* free_engines) {
  return answer(free_engines, 0b11);
}
