#pragma once

#include <map>
#include <string>
#include <vector>

#include "model/evidence.hpp"

namespace ncclprobe::diagnosis {

/// Points to one host's part of the evidence. A host that only a log or a finding names has neither ranks nor facts.
struct ReportHost {
  std::vector<const RankFacts*> ranks;
  const HostFacts* facts = nullptr;

  /// Gives the GPU model and the board, by which hosts count as alike.
  [[nodiscard]] std::string hardware() const {
    std::string model = ranks.empty() ? "" : ranks.front()->identity.gpu_name;
    if (facts == nullptr) return model;
    for (const GpuFacts& gpu : facts->gpus) {
      if (model.empty()) model = gpu.name;
    }
    const std::string& board = facts->platform.board;
    return model.empty() || board.empty() ? model + board : model + " in " + board;
  }
};
using ReportHosts = std::map<std::string, ReportHost>;

}  // namespace ncclprobe::diagnosis
