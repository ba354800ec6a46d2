#pragma once

#include <vector>

#include "repro/search/subset_trials.hpp"

namespace ncclprobe::repro {

/// The same partners twice: beside a suspect, and beside another GPU or host in its place.
struct Pairing {
  Ranks with;
  Ranks without;
};

/// Lists pairings of the same shape as `first`, with other partners from among `all`. The suspect is the GPU or the
/// host that only `first.with` has.
std::vector<Pairing> otherPairings(const Evidence& known, const Ranks& all, const Pairing& first, bool suspectIsHost);

/// Numbers the hosts so that those in one NVLink domain are equal. Hosts that share theirs with no other get 0.
std::vector<size_t> nvlinkDomainsOf(const Evidence& known, const std::vector<Ranks>& hosts);

}  // namespace ncclprobe::repro
