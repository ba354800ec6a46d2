#pragma once

#include "diagnosis/detectors/live/sampled_job.hpp"

namespace ncclprobe::diagnosis::live {

/// Tells whether its stacks, or a communicator that it is creating, show it to wait.
bool showsWait(const ProcessSample& sample);
/// Everything that NCCL does for a rank that is alone on its host shows in the network operations.
bool sharesHost(const ProcessSample& sample);
bool usesFiles(const ProcessSample& sample);
bool usesCpu(const ProcessSample& sample);
/// Says what useful work the process does, or nothing.
std::string workOf(const SampledJob& job, size_t process);

/// Follows a job's waits to those that hold it up.
class WaitGraph {
 public:
  explicit WaitGraph(const SampledJob& job);

  [[nodiscard]] const std::vector<Wait>& waits() const { return waits_; }
  [[nodiscard]] bool isAwaited(size_t process) const { return awaited_[process]; }
  /// Gives those that wait, also if only their stacks show it.
  [[nodiscard]] const Processes& blocked() const { return blocked_; }
  /// Gives those that each wait for a call that another of them has not made.
  [[nodiscard]] const Processes& circle() const { return circle_; }
  /// Gives those that hold the others up and wait for nobody.
  [[nodiscard]] Processes roots() const;

 private:
  void addWaitsWithinHosts(const Communicator& communicator);
  [[nodiscard]] Processes findCircle() const;

  const SampledJob& job_;
  std::vector<Wait> waits_;
  std::vector<bool> waiting_;  ///< These two say of each process whether it is on that side of any wait.
  std::vector<bool> awaited_;
  Processes blocked_;
  Processes circle_;
};

}  // namespace ncclprobe::diagnosis::live
