#pragma once

#include <ctime>
#include <string>
#include <vector>

#include "base/environment.hpp"

namespace ncclprobe::repro {

/// Asks PyTorch's Flight Recorder for a dump, if the job was started with a pipe for that. It never blocks.
class FlightRecorderRequest {
 public:
  FlightRecorderRequest(int pid, int rank, const Environment& environment);

  /// Gives the dump that the process has written since, or nothing.
  [[nodiscard]] std::string answer() const;

 private:
  std::vector<std::string> places_;
  std::time_t asked_ = std::time(nullptr);
};

}  // namespace ncclprobe::repro
