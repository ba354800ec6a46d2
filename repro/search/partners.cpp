#include "repro/search/partners.hpp"

#include <algorithm>
#include <set>

namespace ncclprobe::repro {
namespace {

constexpr size_t kMostPairings = 10;

Ranks unionOf(Ranks ranks, const Ranks& more) {
  ranks.insert(ranks.end(), more.begin(), more.end());
  std::ranges::sort(ranks);
  return ranks;
}

bool overlap(const Ranks& one, const Ranks& other) { return ranksWithout(one, other).size() < one.size(); }

class Partners {
 public:
  Partners(const Evidence& known, const Ranks& all, const Pairing& first, bool suspectIsHost)
      : hosts_(splitByHost(known, all)),
        suspect_(ranksWithout(first.with, first.without)),
        standIn_(ranksWithout(first.without, first.with)),
        partners_(ranksWithout(first.with, suspect_)),
        parts_(splitByHost(known, partners_)),
        home_(hostOf(suspect_)),
        suspectIsHost_(suspectIsHost) {
    for (size_t step = 1; step < hosts_.size(); ++step) others_.push_back((home_ + step) % hosts_.size());
    // New hosts come first, and before that those that the suspect reaches in the same way as its first partner.
    const std::vector<size_t> domains = nvlinkDomainsOf(known, hosts_);
    const auto nearby = [&](size_t host) { return domains[host] != 0 && domains[host] == domains[home_]; };
    const auto remote = std::ranges::find_if(parts_, [&](const Ranks& part) { return hostOf(part) != home_; });
    const bool wantNearby = remote != parts_.end() && nearby(hostOf(*remote));
    std::ranges::stable_sort(others_, {}, [&](size_t host) {
      return std::tuple(nearby(host) != wantNearby, overlap(hosts_[host], partners_), overlap(hosts_[host], standIn_));
    });
  }

  /// Returns nothing if the ranks have no room for this many partners of the shape.
  [[nodiscard]] std::optional<Pairing> pairing(size_t number) const {
    const size_t remoteParts = std::ranges::count_if(parts_, [&](const Ranks& part) { return hostOf(part) != home_; });
    size_t turn = number * remoteParts;
    Ranks partners;
    for (const Ranks& part : parts_) {
      if (hostOf(part) == home_) {
        partners = unionOf(partners, neighbours(part, number));
      } else {
        partners = unionOf(partners, placedOn(others_[turn % others_.size()], part, turn / others_.size()));
        ++turn;
      }
    }
    const auto standIn = standInBeside(partners);
    if (partners.empty() || !standIn) return std::nullopt;
    return Pairing{unionOf(partners, suspect_), unionOf(partners, *standIn)};
  }

 private:
  [[nodiscard]] size_t hostOf(const Ranks& part) const {
    const auto holdsIt = [&](const Ranks& host) { return std::ranges::binary_search(host, part.front()); };
    return std::ranges::find_if(hosts_, holdsIt) - hosts_.begin();
  }

  /// Takes as many other GPUs of the suspect's host as `part` has.
  [[nodiscard]] Ranks neighbours(const Ranks& part, size_t number) const {
    Ranks pool = ranksWithout(ranksWithout(hosts_[home_], suspect_), part);
    pool.insert(pool.end(), part.begin(), part.end());
    Ranks taken;
    for (size_t i = 0; i < part.size(); ++i) taken.push_back(pool[(number * part.size() + i) % pool.size()]);
    return taken;
  }

  /// Takes the GPUs of a host that sit where those of `part` do on theirs, or further on with each `shift`.
  [[nodiscard]] Ranks placedOn(size_t host, const Ranks& part, size_t shift) const {
    const Ranks& from = hosts_[hostOf(part)];
    const Ranks& to = hosts_[host];
    if (part == from && (suspectIsHost_ || to.size() == part.size())) return to;
    std::set<int> taken;
    for (int rank : part)
      taken.insert(to[(std::ranges::lower_bound(from, rank) - from.begin() + shift * part.size()) % to.size()]);
    return {taken.begin(), taken.end()};
  }

  /// Prefers stand-ins that are as large as the suspect, and then those that have passed already.
  [[nodiscard]] std::optional<Ranks> standInBeside(const Ranks& partners) const {
    std::vector<Ranks> candidates{standIn_};
    if (suspectIsHost_) {
      for (const Ranks& part : parts_) candidates.push_back(placedOn(hostOf(part), suspect_, 0));
      for (size_t i = 0; i < std::min(others_.size(), kMostPairings); ++i)
        candidates.push_back(placedOn(others_[i], suspect_, 0));
    } else {
      for (const Ranks& part : parts_) {
        if (hostOf(part) == home_) candidates.push_back({part.front()});
      }
      for (int rank : ranksWithout(hosts_[home_], suspect_)) candidates.push_back({rank});
    }
    const auto isFree = [&](const Ranks& one) {
      return !overlap(suspectIsHost_ ? hosts_[hostOf(one)] : one, partners);
    };
    std::stable_partition(candidates.begin(), candidates.end(),
                          [&](const Ranks& one) { return one.size() >= suspect_.size(); });
    const auto found = std::ranges::find_if(candidates, isFree);
    return found == candidates.end() ? std::nullopt : std::optional(*found);
  }

  std::vector<Ranks> hosts_;
  Ranks suspect_;
  Ranks standIn_;
  Ranks partners_;
  std::vector<Ranks> parts_;  ///< The first partners, by host.
  size_t home_;               ///< The suspect's host.
  bool suspectIsHost_;
  std::vector<size_t> others_;
};

}  // namespace

std::vector<Pairing> otherPairings(const Evidence& known, const Ranks& all, const Pairing& first, bool suspectIsHost) {
  const Partners partners(known, all, first, suspectIsHost);
  std::set<Ranks> seen{first.with};
  std::vector<Pairing> pairings;
  for (size_t number = 0; number < kMostPairings; ++number) {
    const auto pairing = partners.pairing(number);
    if (pairing && seen.insert(pairing->with).second) pairings.push_back(*pairing);
  }
  return pairings;
}

std::vector<size_t> nvlinkDomainsOf(const Evidence& known, const std::vector<Ranks>& hosts) {
  const Topology topology(known);
  std::map<std::string, std::vector<size_t>> members;
  for (size_t host = 0; host < hosts.size(); ++host) {
    const GpuFacts* gpu = topology.gpuOf(hosts[host].front());
    if (gpu != nullptr && !gpu->nvlink_domain.empty()) members[gpu->nvlink_domain].push_back(host);
  }
  std::vector<size_t> domains(hosts.size());
  for (const auto& [domain, together] : members) {
    for (size_t host : together) domains[host] = together.size() > 1 ? together.front() + 1 : 0;
  }
  return domains;
}

}  // namespace ncclprobe::repro
