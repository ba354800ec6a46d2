#pragma once

#include "model/evidence.hpp"
#include "model/fabric.hpp"

// The fabric stage's faults, in words.
namespace ncclprobe::diagnosis {

/// Faults that make one finding, such as those of one host's cards, or of the paths between two hosts.
struct FaultGroup {
  FabricFault first;  ///< It has the confidence of the least certain.
  Severity severity = Severity::Error;
  std::vector<Nic> nics;
  std::vector<std::string> hosts;
  size_t host_pairs = 0;  ///< Of paths.
};

/// The gravest come first.
std::vector<FaultGroup> groupFaults(const Evidence& evidence, const FabricResult& result);

/// "network card mlx5_3 on gpu07 drops all traffic"
std::string describe(const FaultGroup& group);

/// The text of the stage's progress line.
std::string summarize(const Evidence& evidence, const FabricResult& result);

}  // namespace ncclprobe::diagnosis
