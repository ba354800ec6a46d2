#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "model/evidence.hpp"

// What the search needs to know of the machines.
namespace ncclprobe::repro {

/// How far apart two GPUs of a host are, in the order of NCCL_P2P_LEVEL.
enum class Distance { Nvl, Pix, Pxb, Phb, Sys, Unknown };

/// Where the ranks' GPUs sit. It points into the evidence, whose hosts must stay as they are.
class Topology {
 public:
  explicit Topology(const Evidence& known);

  [[nodiscard]] Distance distanceBetween(int rank, int other) const;
  /// Equal for sets of ranks that should be equally fast: the same GPUs, spread alike over hosts and PCI trees.
  [[nodiscard]] std::string shapeOf(const std::vector<int>& ranks) const;

 private:
  const Evidence& known_;
  std::unordered_map<std::string_view, const HostFacts*> hosts_;
};

/// These ranks, split by host.
std::vector<std::vector<int>> splitByHost(const Evidence& known, const std::vector<int>& ranks);

/// Whether the trial got so far that its log shows all its transports.
bool connected(const Trial& trial);

}  // namespace ncclprobe::repro
