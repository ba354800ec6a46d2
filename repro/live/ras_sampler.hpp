#pragma once

#include <string>
#include <vector>

#include "base/clock.hpp"
#include "model/sample.hpp"

namespace ncclprobe::repro {

/// Asks NCCL's RAS about what could not be read from this host's processes: those on other hosts, those that are gone,
/// and the counts of those whose memory is closed to us.
class RasSampler {
 public:
  explicit RasSampler(std::vector<int> pids) : pids_(std::move(pids)) {}

  /// Takes the first answer.
  void ask();
  /// Asks again if the samples lack anything, and adds it to them. Returns the answer that is worth keeping.
  std::string complete(std::vector<ProcessSample>& samples);

 private:
  [[nodiscard]] std::string query() const;

  std::vector<int> pids_;
  std::optional<std::string> first_;
  Instant asked_;
};

}  // namespace ncclprobe::repro
