#include "repro/stages/fabric/ports.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <cstdlib>

#include "base/text.hpp"

namespace ncclprobe::repro::rdma {
namespace {

constexpr int kFirstVersionThatScans = 22100;

/// NCCL reads numbers in any of C's bases, and keeps its default if there is none.
int numberSetting(const RankFacts& rank, const std::string& key, int otherwise) {
  const std::string text = rank.setting(key).value_or("");
  char* end = nullptr;
  const auto number = static_cast<int>(std::strtoll(text.c_str(), &end, 0));
  return end == text.c_str() ? otherwise : number;
}

/// NCCL ignores a range that it cannot read.
bool inRange(const std::string& address, const std::string& range, int family) {
  const std::vector<std::string> parts = split(range, '/');
  std::array<unsigned char, sizeof(in6_addr)> own{};
  std::array<unsigned char, sizeof(in6_addr)> prefix{};
  const int bits = parts.size() == 2 ? parseNumber<int>(parts[1]).value_or(0) : 0;
  if (bits <= 0 || bits > (family == AF_INET ? 32 : 128) || ::inet_pton(family, parts[0].c_str(), prefix.data()) != 1)
    return true;
  ::inet_pton(family, address.c_str(), own.data());
  for (int bit = 0; bit < bits; ++bit) {
    if (((own.at(bit / 8) ^ prefix.at(bit / 8)) & (0x80 >> bit % 8)) != 0) return false;
  }
  return true;
}

bool mayUse(const RankFacts& rank, const IbPort& port) {
  const std::string network = lowerCase(rank.setting("NCCL_NET").value_or("ib"));
  return !port.efa && network.starts_with("ib") && numberSetting(rank, "NCCL_IB_DISABLE", 0) == 0 &&
         passesFilter(port.device, rank.setting("NCCL_IB_HCA").value_or(""), port.port);
}

bool isNamed(const RankFacts& rank, const IbPort& port) {
  const std::string filter = rank.setting("NCCL_IB_HCA").value_or("^");
  return !filter.empty() && !filter.starts_with('^') &&
         passesFilter(port.device, filter.starts_with('=') ? filter : "=" + filter, port.port);
}

}  // namespace

int chooseGidIndex(const IbPort& port, const RankFacts& rank) {
  if (const int given = numberSetting(rank, "NCCL_IB_GID_INDEX", -1); given >= 0) return given;
  if (rank.identity.nccl_version > 0 && rank.identity.nccl_version < kFirstVersionThatScans) return 0;
  const bool ipv4 = rank.setting("NCCL_IB_ADDR_FAMILY") != "AF_INET6";
  const bool v2 = numberSetting(rank, "NCCL_IB_ROCE_VERSION_NUM", 2) == 2;
  const std::string range = rank.setting("NCCL_IB_ADDR_RANGE").value_or("");
  const auto suits = [&](const Gid& gid) { return !gid.linkLocal() && gid.roce_v2 == v2; };
  Gid chosen{.address = "fe80::"};
  for (const Gid& gid : port.gids) {
    const bool fits = gid.ipv4() == ipv4 && inRange(gid.address, range, ipv4 ? AF_INET : AF_INET6);
    if (gid.index == 0 || (fits && (chosen.ipv4() != ipv4 || (suits(gid) && !suits(chosen))))) chosen = gid;
  }
  return chosen.index;
}

std::vector<ChosenPort> choosePorts(const HostFacts& host, const std::vector<const RankFacts*>& ranks) {
  std::vector<ChosenPort> chosen;
  for (const IbPort& port : host.rdma.ports) {
    const auto user = std::ranges::find_if(ranks, [&](const RankFacts* rank) { return mayUse(*rank, port); });
    if (user == ranks.end()) continue;
    const auto number = [&](const char* key) { return std::max(0, numberSetting(**user, key, 0)); };
    chosen.push_back(
        {&port, port.roce ? chooseGidIndex(port, **user) : numberSetting(**user, "NCCL_IB_ROUTABLE_FLID_GID_INDEX", 1),
         number("NCCL_IB_PKEY"), number("NCCL_IB_SL"), port.roce ? number("NCCL_IB_TC") : 0, isNamed(**user, port)});
  }
  std::ranges::stable_sort(chosen, {}, [](const ChosenPort& one) { return one.port->pci; });
  return chosen;
}

bool wantsRelaxedOrdering(const RankFacts& rank) { return numberSetting(rank, "NCCL_IB_PCI_RELAXED_ORDERING", 2) != 0; }

}  // namespace ncclprobe::repro::rdma
