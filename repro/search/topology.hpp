#pragma once

#include <string>
#include <vector>

#include "model/evidence.hpp"

// What the search needs to know of the machines.
namespace ncclprobe::repro {

/// How far apart two GPUs of a host are, in the order of NCCL_P2P_LEVEL.
enum class Distance { Nvl, Pix, Pxb, Phb, Sys, Unknown };

Distance distanceBetween(const Evidence& known, int rank, int other);

/// Equal for sets of ranks that should be equally fast: the same GPUs, spread alike over hosts and PCI trees.
std::string shapeOf(const Evidence& known, const std::vector<int>& ranks);

/// These ranks, split by host.
std::vector<std::vector<int>> splitByHost(const Evidence& known, const std::vector<int>& ranks);

/// Whether the trial got so far that its log shows all its transports.
bool connected(const Trial& trial);

}  // namespace ncclprobe::repro
