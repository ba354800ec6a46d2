#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "diagnosis/detector.hpp"

// The samples of a running job, joined by communicator. A process is known by its index.
namespace ncclprobe::diagnosis::live {

using Processes = std::vector<size_t>;

struct Member {
  size_t process = 0;
  const CommunicatorSample* own = nullptr;
};

struct Communicator {
  std::string id;
  int size = 0;
  std::map<int, Member> members;  ///< Those that were seen, by their rank in it.

  [[nodiscard]] const Member* member(int rank) const;
};

struct SampledJob {
  std::vector<const ProcessSample*> processes;
  std::vector<int> ranks;  ///< In the job, or -1.
  std::vector<Communicator> communicators;
  std::map<std::string, const HostSample*> hosts;
  double seconds = 0;         ///< For how long its processes were seen to stand still.
  bool long_enough = false;   ///< They stood still for longer than a slow step would take.
  std::string attach_target;  ///< As in JobCalls.

  const ProcessSample& operator[](size_t process) const { return *processes[process]; }
  template <typename Test>
  [[nodiscard]] Processes where(Test test) const {
    Processes found;
    for (size_t process = 0; process < processes.size(); ++process) {
      if (test(process)) found.push_back(process);
    }
    return found;
  }
  /// Tells whether it was observed for a while, ran, and did not move.
  [[nodiscard]] bool isStill(size_t process) const;
  [[nodiscard]] std::vector<int> ranksOf(const Processes& some) const;
  /// Gives "rank 2", "ranks 0-3", or "process 12 on node1" where no rank is known.
  [[nodiscard]] std::string nameOf(const Processes& some) const;
  /// Gives "rank 2 waits" or "ranks 0-3 wait".
  [[nodiscard]] std::string withVerb(const Processes& some, std::string_view one, std::string_view several) const;
  /// Gives " of communicator 1f", or nothing if there is just one.
  [[nodiscard]] std::string within(const Communicator& communicator) const;
  /// Says where the process is, from its stacks.
  [[nodiscard]] std::vector<std::string> describeState(size_t process) const;
  /// Makes these processes the finding's culprits.
  void blame(Candidate& finding, const Processes& some) const;
};

/// There is one for each job that has samples, the largest first. They point into the evidence.
std::vector<SampledJob> sampledJobsOf(const Evidence& evidence);

struct Wait {
  Processes waiters;
  Processes awaited;
  std::string text;
  std::string call;  ///< The call that the awaited have not made. It is empty if only their data is missing.
};

/// Lists the waits that the counts of collectives and the network operations show.
std::vector<Wait> waitsIn(const SampledJob& job);

/// The two ends of one connection. Either may have no operation.
struct Connection {
  const NetworkOperation* send = nullptr;
  const NetworkOperation* receive = nullptr;
  const Member* sender = nullptr;  ///< These two are null for a rank that was not read.
  const Member* receiver = nullptr;
};

/// It leaves out operations that were not seen to stand still.
std::vector<Connection> connectionsOf(const SampledJob& job, const Communicator& communicator);

std::optional<Candidate> stuckLinks(const SampledJob& job);
std::optional<Candidate> differentCalls(const SampledJob& job);

/// Says of each job why it stands still. A job that moves gives nothing, and one that only pauses gives a note.
Candidates standstills(const Evidence& evidence);
/// Gives the ranks that hold a job up and are reading or writing files.
std::vector<int> awaitedFileUsers(const Evidence& evidence);
/// Says what could not be read, and which ranks were not.
std::vector<std::string> unseenInSamples(const Evidence& evidence);

}  // namespace ncclprobe::diagnosis::live
