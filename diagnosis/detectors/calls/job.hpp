#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "diagnosis/detector.hpp"

// The processes' records, joined by communicator.
namespace ncclprobe::diagnosis::calls {

struct Member {
  size_t process = 0;
  int rank = -1;  ///< This is its rank in the job.
  const Membership* membership = nullptr;
  std::vector<const Call*> collectives;  ///< The numbered ones, in order.
  std::vector<const Call*> transfers;
  bool current = true;  ///< Its counts can be compared with the others', and are not older than theirs.

  /// Returns null if the record does not hold it.
  [[nodiscard]] const Call* collective(uint64_t sequence) const;
  /// How many sends to, or receives from, this rank of the communicator it has issued.
  [[nodiscard]] uint64_t issued(Function function, int peer) const;
};

struct Communicator {
  std::string id;
  int size = 0;
  std::vector<Member> members;  ///< Those that left a record.
  std::unordered_map<int, size_t> by_rank;
  const std::vector<int>* job_ranks = nullptr;
  bool numbered_as_job = true;
  uint64_t least_issued = UINT64_MAX;  ///< By a current member.

  /// Returns null if that rank of the communicator left no record.
  [[nodiscard]] const Member* member(int rank) const;
  [[nodiscard]] std::optional<int> jobRank(int rank) const;
};

struct MemberIndex {
  size_t communicator = 0;
  size_t member = 0;
};

struct Process {
  const ProcessCalls* record = nullptr;
  int rank = -1;
  std::vector<std::optional<MemberIndex>> memberships;  ///< For each membership.

  [[nodiscard]] std::optional<MemberIndex> memberIndexOf(size_t membership) const {
    return membership < memberships.size() ? memberships[membership] : std::nullopt;
  }
};

/// What one source saw. Sources name communicators and count calls each in their own way, so they are never mixed.
struct Job {
  CallSource source = CallSource::Recorder;
  bool partial = false;
  std::vector<Process> processes;
  std::vector<Communicator> communicators;
  std::unordered_map<int, size_t> by_rank;

  [[nodiscard]] const Member& member(MemberIndex index) const {
    return communicators[index.communicator].members[index.member];
  }
  /// The result is sorted, and has no repeats or unknown ranks.
  [[nodiscard]] std::vector<int> ranksOf(const std::vector<size_t>& some) const;
  /// Gives "rank 2", "ranks 0-3", or "process 12 on node1" where no rank is known.
  [[nodiscard]] std::string nameOf(const std::vector<size_t>& some) const;
  /// Gives " of communicator 1f", or nothing if there is just one.
  [[nodiscard]] std::string where(const Communicator& communicator) const;
  /// Spells a command so that it starts the job's ranks on its hosts, with its purpose as a comment.
  [[nodiscard]] std::string launchLine(const std::string& command, std::string_view purpose) const;
  /// Makes these processes the finding's culprits.
  void blame(Candidate& finding, const std::vector<size_t>& some) const;
};

/// Makes a job for each source, the best first. They point into the evidence.
std::vector<Job> jobsOf(const Evidence& evidence);

std::vector<int> sortedSet(std::vector<int> numbers);
/// Names so many processes by the first of them, for when no rank is known.
std::string describeProcesses(size_t count, int pid, const std::string& host);
/// Describes the call, with what its source adds.
std::string withNote(const Call& call);
/// Whether no rank can finish it before all have begun.
bool synchronizes(const Call& call);
inline Function opposite(Function transfer) { return transfer == Function::Send ? Function::Recv : Function::Send; }

Candidates mismatch(const Evidence& evidence);
Candidates transferMismatch(const Evidence& evidence);
Candidates leftoverTransfers(const Evidence& evidence);
/// Finds recorded processes that ended badly, though nobody was seen to wait for them.
Candidates badEnds(const Evidence& evidence);
Candidates lateRank(const Evidence& evidence);
/// Whether the job hangs although the records show that all ranks made the same call.
bool allRanksArrived(const Evidence& evidence);
/// Whether a watched job waits only for ranks that are reading or writing files.
bool waitsForFiles(const Evidence& evidence);
/// Says why the job stands still, in at most one candidate for each job, which brings its own id.
Candidates hang(const Evidence& evidence);

}  // namespace ncclprobe::diagnosis::calls
