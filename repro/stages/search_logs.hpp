#pragma once

#include <map>
#include <set>
#include <vector>

#include "model/evidence.hpp"

namespace ncclprobe::repro {

/// Holds NCCL's logs of some of the search's trials, until it is known which failure was the smallest and which run
/// showed a way round it.
class SearchLogs {
 public:
  /// Gives the ranks whose logs are worth fetching after a round. They are few, however large the round is.
  static std::set<int> ranksToFetch(std::vector<const Trial*> round);

  /// Takes a rank's log of the trial that has this index in the evidence.
  void add(const Evidence& evidence, size_t trial, int rank, std::string log);
  /// Attaches the logs of the smallest failure and of the runs that passed, and drops the rest.
  void moveTo(Evidence& evidence);

 private:
  [[nodiscard]] std::set<size_t> telling(const Evidence& evidence) const;

  std::map<size_t, std::vector<Attachment>> byTrial_;
};

}  // namespace ncclprobe::repro
