#pragma once

#include <functional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "evidence/line_splitter.hpp"
#include "model/trial.hpp"

namespace ncclprobe::evidence {

/// The start and the end of a text of any size.
struct TextEnds {
  std::string head;
  std::string tail;
  uint64_t dropped = 0;  ///< The number of bytes between them.

  /// The tail is cut back once it has grown to more than `growth` times the size of a full head.
  void append(std::string_view bytes, size_t growth);
};

/// What one worker's log says of its trial. Small enough to gather from every rank.
struct LogDigest {
  std::set<std::string> transports;
  std::set<std::string> networks;
  std::vector<std::string> warnings;  ///< The first few that are not harmless, as whole lines.
};

/// Gives the trial what its ranks' logs say. Warnings that differ only in their numbers are kept once.
void addDigests(Trial& trial, const std::function<LogDigest(int rank)>& digestOf);

/// A worker's output in bounded memory: its start, its end and a digest of all of it.
class WorkerLog {
 public:
  void append(std::string_view bytes);
  /// Forgets the digest and the peers, so that they describe only the next communicator.
  void beginTrial();

  [[nodiscard]] std::string text() const;
  [[nodiscard]] const LogDigest& digest() const { return digest_; }
  /// The ranks of its communicator to which NCCL said it sends by P2P.
  [[nodiscard]] const std::set<int>& p2pPeers() const { return p2pPeers_; }
  /// The /dev/shm files that NCCL said it made.
  [[nodiscard]] const std::vector<std::string>& shmFiles() const { return shmFiles_; }

 private:
  void read(std::string_view line);

  TextEnds ends_;
  LineSplitter splitter_;
  LogDigest digest_;
  std::set<int> p2pPeers_;
  std::vector<std::string> shmFiles_;
};

}  // namespace ncclprobe::evidence
