#include "diagnosis/p2p_level.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>

namespace ncclprobe::diagnosis {
namespace {

constexpr int kFirstWithPxbEverywhere = 22300;

struct NamedLevel {
  std::string_view name;
  std::optional<Distance> farthest;
};
constexpr auto kNamedLevels = std::to_array<NamedLevel>({{"LOC", std::nullopt},
                                                         {"NVL", Distance::Nvl},
                                                         {"NVB", Distance::Nvl},
                                                         {"C2C", Distance::Nvl},
                                                         {"PIX", Distance::Pix},
                                                         {"PXB", Distance::Pxb},
                                                         {"P2C", Distance::Pxb},
                                                         {"PXN", Distance::Pxb},
                                                         {"PHB", Distance::Phb},
                                                         {"SYS", Distance::Sys}});
constexpr std::array<std::string_view, 5> kNumberedLevels{"LOC", "PIX", "PXB", "PHB", "SYS"};

/// NCCL reads the leading number, in any of C's notations.
long leadingNumber(const std::string& text) { return std::strtol(text.c_str(), nullptr, 0); }

std::optional<P2pLevel> chosenLevel(const RankFacts& rank) {
  if (leadingNumber(rank.setting("NCCL_P2P_DISABLE").value_or("")) == 1) return P2pLevel{.chosen = true};
  std::string level = rank.setting("NCCL_P2P_LEVEL").value_or("");
  if (level.find_first_of("0123456789") == 0)
    level = kNumberedLevels.at(std::min<size_t>(leadingNumber(level), kNumberedLevels.size() - 1));
  const auto* named = std::ranges::find(kNamedLevels, level, &NamedLevel::name);
  return named == kNamedLevels.end() ? std::nullopt : std::optional(P2pLevel{named->farthest, true});
}

}  // namespace

P2pLevel p2pLevelOf(const RankFacts& rank, const HostFacts* host, size_t gpus) {
  if (const auto chosen = chosenLevel(rank)) return *chosen;
  const bool amd = host != nullptr && host->platform.cpu_vendor == "AuthenticAMD";
  const int version = rank.identity.nccl_version;
  const bool anyCount = version > 0 && version < kFirstWithPxbEverywhere;
  return {amd && (anyCount || gpus <= 2) ? Distance::Sys : Distance::Pxb};
}

}  // namespace ncclprobe::diagnosis
