#include "repro/stages/p2p/copy_speed.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace ncclprobe::repro {
namespace {

constexpr double kSlowBelowStaged = 0.5;
constexpr double kSlowBelowLikeLinks = 0.4;  // Some boards join their GPUs by one NVLink or by two.
constexpr double kSlowBelowLikeGpus = 0.3;   // Pinned memory may lie on another socket.
constexpr double kSlowBelowFastest = 0.15;   // This one holds even if most of the paths are slow.
constexpr double kSlowBelowRating = 0.1;
constexpr double kLaunchSeconds = 20e-6;  // A copy may take this long whatever its size.
// A Grace CPU reaches its own GPU far faster than PCIe would, but not the GPUs of other sockets.
constexpr double kFastestPcieGbps = 64;

/// Some chipsets are slow in one direction, so a GPU is judged by the faster one.
double rateOf(const HostCopy& copy) {
  return std::min(std::max(copy.to_host_gbps, copy.from_host_gbps), kFastestPcieGbps);
}

}  // namespace

CopySpeed::CopySpeed(const Evidence& evidence, const std::vector<LinkResult>& links,
                     const std::vector<HostCopy>& copies)
    : evidence_(evidence), topology_(evidence), notTimed_(ranksNotTimed(evidence)) {
  std::map<Kind, std::vector<double>> rates;
  for (const LinkResult& link : links) {
    // Only NVLinks, and paths through one switch, are alike enough: a VM hides the rest of its PCI tree.
    if (timed(link) && topology_.distanceBetween(link.link[0], link.link[1]) <= Distance::Pix)
      rates[kindOf(link)].push_back(link.bestGbps());
  }
  for (const HostCopy& copy : copies) {
    if (!notTimed_.contains(copy.rank)) rates[kindOf(copy)].push_back(rateOf(copy));
  }
  for (auto& [kind, alike] : rates) {
    std::ranges::sort(alike);
    likes_[kind] = {.median = alike[alike.size() / 2], .fastest = alike.back()};
  }
}

std::optional<std::string> CopySpeed::slowBeside(const LinkResult& link) const {
  if (!timed(link)) return std::nullopt;
  const double gbps = link.bestGbps();
  if (const auto likes = fasterLikes(kindOf(link), gbps, kSlowBelowLikeLinks))
    return fmt::format("{:.1f} GB/s on similar links", *likes);
  if (gbps < kSlowBelowStaged * link.staged_gbps) return fmt::format("{:.1f} GB/s through the host", link.staged_gbps);
  if (belowRating(gbps, link.rated_gbps)) return fmt::format("the path is rated for {:.0f} GB/s", link.rated_gbps);
  return std::nullopt;
}

std::optional<std::string> CopySpeed::slowBeside(const HostCopy& copy) const {
  const double gbps = rateOf(copy);
  if (notTimed_.contains(copy.rank) || gbps <= 0) return std::nullopt;
  if (const auto likes = fasterLikes(kindOf(copy), gbps, kSlowBelowLikeGpus))
    return fmt::format("similar GPUs reach {:.1f} GB/s", *likes);
  if (belowRating(gbps, copy.rated_gbps)) return fmt::format("its PCIe path is rated for {:.0f} GB/s", copy.rated_gbps);
  return std::nullopt;
}

CopySpeed::Kind CopySpeed::kindOf(const LinkResult& link) const {
  const auto& [initiator, owner] = link.link;
  return {findRank(evidence_.ranks, initiator)->identity.gpu_name, topology_.distanceBetween(initiator, owner),
          link.rated_gbps};
}

CopySpeed::Kind CopySpeed::kindOf(const HostCopy& copy) const {
  return {findRank(evidence_.ranks, copy.rank)->identity.gpu_name, std::nullopt, copy.rated_gbps};
}

bool CopySpeed::timed(const LinkResult& link) const {
  return link.outcome == Outcome::Pass && link.bestGbps() > 0 && !notTimed_.contains(link.link[0]) &&
         !notTimed_.contains(link.link[1]);
}

std::optional<double> CopySpeed::fasterLikes(const Kind& kind, double gbps, double belowMedian) const {
  const auto found = likes_.find(kind);
  if (found == likes_.end()) return std::nullopt;
  const auto& [median, fastest] = found->second;
  if (gbps < belowMedian * median) return median;
  return gbps < kSlowBelowFastest * fastest ? std::optional(fastest) : std::nullopt;
}

bool CopySpeed::belowRating(double gbps, double rated) const {
  const double gigabytes = static_cast<double>(evidence_.plan.value().peer_bytes) / 1e9;
  return rated > 0 && gigabytes / gbps > kLaunchSeconds + gigabytes / (kSlowBelowRating * rated);
}

}  // namespace ncclprobe::repro
