#pragma once

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <functional>
#include <thread>
#include <vector>

#include "simulator/nccl/nccl.h"
#include "simulator/simulator.hpp"

namespace ncclprobe::simulator {

template <typename Condition>
void waitUntil(Condition condition) {
  while (!condition()) std::this_thread::sleep_for(std::chrono::milliseconds(2));
}

/// Memory that all ranks of a test share.
struct Board {
  ncclUniqueId id{};
  std::atomic<bool> has_id = false;
  std::atomic<int> finished = 0;
};

struct Rank {
  int rank = 0;
  int ranks = 0;
  Board* board = nullptr;
  ncclComm_t comm = nullptr;

  ncclResult_t join() {
    if (rank == 0) {
      if (const ncclResult_t result = ncclGetUniqueId(&board->id); result != ncclSuccess) return result;
      board->has_id = true;
    }
    waitUntil([this] { return board->has_id.load(); });
    return ncclCommInitRank(&comm, ranks, board->id, rank);
  }

  /// Keeps this rank's sockets open until `count` ranks have come here.
  void linger(int count) const {
    ++board->finished;
    waitUntil([&] { return board->finished >= count; });
  }
};

/// Runs `body` in one new process per rank. Returns what each returned, or minus the signal that ended it.
inline std::vector<int> runRanks(int ranks, const std::string& spec, const std::function<int(Rank&)>& body) {
  void* shared = ::mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  auto* board = new (shared) Board;
  std::vector<pid_t> children;
  for (int rank = 0; rank < ranks; ++rank) {
    children.push_back(::fork());
    if (children.back() != 0) continue;
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    ::alarm(90);
    if (!spec.empty()) {
      for (const auto& [key, value] : workerSettings(spec, {rank, ranks, rank, ranks})) {
        ::setenv(key.c_str(), value.value_or("").c_str(), 1);
      }
    }
    Rank self{rank, ranks, board};
    try {
      ::_exit(body(self));
    } catch (...) {
      std::terminate();
    }
  }
  std::vector<int> results;
  for (const pid_t child : children) {
    int status = 0;
    ::waitpid(child, &status, 0);
    results.push_back(WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status));
  }
  ::munmap(shared, sizeof(Board));
  return results;
}

}  // namespace ncclprobe::simulator
