// Makes a sample one rank of a job: finds its rank, and gives all ranks one id for their communicator.
#pragma once

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <vector>

#include "sample.h"
#include "stand_ins/rccl.h"

inline int number_from(const char* torchruns_name, const char* open_mpis_name, int fallback) {
  const char* text = getenv(torchruns_name) ?: getenv(open_mpis_name);
  return text ? atoi(text) : fallback;
}

struct Job {
  int rank = number_from("RANK", "OMPI_COMM_WORLD_RANK", 0);
  int size = number_from("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", 1);
  int id_count = 0;

  // Rank 0 leaves a file for each of the others, which takes it away.
  ncclUniqueId next_id() {
    const std::string prefix = std::string(getenv("JOB_ID_FILE") ?: "job-id") + "." + std::to_string(id_count++) + ".";
    ncclUniqueId id;
    if (rank) {
      while (!std::ifstream(prefix + std::to_string(rank)).read(id.internal, sizeof id)) usleep(5000);
      std::filesystem::remove(prefix + std::to_string(rank));
      return id;
    }
    CHECK(ncclGetUniqueId(&id));
    for (int other = 1; other < size; other++) std::ofstream(prefix + std::to_string(other)).write(id.internal, sizeof id);
    return id;
  }

  ncclComm_t new_communicator() {
    ncclComm_t comm;
    CHECK(ncclCommInitRank(&comm, size, next_id(), rank));
    return comm;
  }
};

// With ranks=N as its first argument, the program is its own launcher: it runs N ranks with the others, and exits.
inline void launch_ranks_if_asked(int argc, char** argv) {
  int size;
  if (argc < 2 || sscanf(argv[1], "ranks=%d", &size) != 1) return;
  argv[1] = argv[0];
  setenv("WORLD_SIZE", std::to_string(size).c_str(), true);
  setenv("JOB_ID_FILE", (std::filesystem::temp_directory_path() / ("job-id-" + std::to_string(getpid()))).c_str(), true);
  for (int rank = 0; rank < size; rank++) {
    setenv("RANK", std::to_string(rank).c_str(), true);
    CHECK(posix_spawn(nullptr, std::filesystem::canonical("/proc/self/exe").c_str(), nullptr, nullptr, argv + 1, environ));
  }
  bool has_failed = false;
  for (int status; wait(&status) > 0;) has_failed |= status != 0;
  exit(has_failed);
}
