#pragma once

#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "model/evidence.hpp"

// Where the ranks' GPUs sit, and how fast the hardware says that they can talk.
namespace ncclprobe {

/// How far apart two GPUs of a host are, in the order of NCCL_P2P_LEVEL.
enum class Distance { Nvl, Pix, Pxb, Phb, Sys, Unknown };

/// These two take the PCI addresses of two GPUs. The rate is in GB/s, one way, and 0 if the hardware does not say.
Distance distanceOn(const HostFacts& host, const std::string& gpu, const std::string& other);
double ratedGbpsOn(const HostFacts& host, const std::string& gpu, const std::string& other);

/// Where the ranks' GPUs sit. It points into the evidence, whose hosts must stay as they are.
class Topology {
 public:
  explicit Topology(const Evidence& known);

  [[nodiscard]] Distance distanceBetween(int rank, int other) const;
  /// The GB/s that the path between two GPUs of a host is rated for, one way. It is 0 if the hardware does not say.
  [[nodiscard]] double ratedGbps(int rank, int other) const;
  /// The same for the PCIe path between a rank's GPU and its host's memory.
  [[nodiscard]] double ratedPcieGbps(int rank) const;
  /// Null for a rank whose host or GPU preflight could not read.
  [[nodiscard]] const HostFacts* hostOf(int rank) const;
  [[nodiscard]] const GpuFacts* gpuOf(int rank) const;
  /// Equal for sets of ranks that should be equally fast: the same GPUs, spread alike over hosts and PCI trees.
  [[nodiscard]] std::string shapeOf(const std::vector<int>& ranks) const;

 private:
  const Evidence& known_;
  std::unordered_map<std::string_view, const HostFacts*> hosts_;
};

/// The ranks whose speed says nothing about the hardware, each with the reason: "the GPU is busy".
std::map<int, std::string_view> ranksNotTimed(const Evidence& known);

/// These ranks, split by host.
std::vector<std::vector<int>> splitByHost(const Evidence& known, const std::vector<int>& ranks);

/// Whether the trial got so far that its log shows all its transports.
bool connected(const Trial& trial);

}  // namespace ncclprobe
