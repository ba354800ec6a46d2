#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/environment.hpp"
#include "model/work.hpp"

namespace ncclprobe {

struct RankFacts {
  int rank = 0;  ///< As at launch.
  std::string host;
  int local_rank = 0;
  Environment settings;  ///< The part of its environment that bears on NCCL.
  Identity identity;

  [[nodiscard]] bool hasGpu() const { return !identity.gpu_error && !identity.gpu_uuid.empty(); }
  /// The value that NCCL sees: the environment's, or else that of its configuration files.
  [[nodiscard]] std::optional<std::string> setting(const std::string& key) const;
  /// Which of its host's interfaces its NCCL would bootstrap over; null if none.
  [[nodiscard]] const Interface* chosenInterface(const std::vector<Interface>& interfaces) const {
    return chooseInterface(interfaces, setting("NCCL_SOCKET_IFNAME"), setting("NCCL_SOCKET_FAMILY"),
                           identity.nccl_version);
  }
};

/// The variables on the allow-list, with any value that may be a secret masked.
Environment reportableSettings(const Environment& environment);

/// The groups of two or more ranks that were given one GPU.
std::vector<std::vector<int>> ranksSharingGpus(const std::vector<RankFacts>& ranks);

/// Launch ranks by host, hosts in the order of their first rank.
std::vector<std::vector<int>> ranksByHost(const std::vector<RankFacts>& ranks);

/// From a list in rank order. Null for a rank that is not in it.
const RankFacts* findRank(const std::vector<RankFacts>& ranks, int rank);

}  // namespace ncclprobe
