#include "repro/stages/subset_settings.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "knowledge/tuning_list.hpp"

namespace ncclprobe::repro {
namespace {

/// Of the host's addresses, takes the one that begins most like `model`, and so is likeliest to be in its subnet.
std::string addressLike(const std::string& model, const Evidence& evidence, const std::string& host) {
  const auto interfaces = evidence.network.interfaces.find(host);
  if (interfaces == evidence.network.interfaces.end()) return host;
  const auto likeness = [&](const Interface& interface) {
    const std::string_view bare = std::string_view(model).substr(model.starts_with('[') ? 1 : 0);
    return std::ranges::mismatch(bare, interface.address).in1 - bare.begin();
  };
  const auto best = std::ranges::max_element(interfaces->second, {}, likeness);
  if (best == interfaces->second.end() || likeness(*best) == 0) return host;
  return best->ipv6() ? "[" + best->address + "]" : best->address;
}

/// Gives a group's first rank an address of its own to listen on. Groups that run side by side on a host differ in that
/// rank's local number.
std::string ownRootAddress(const std::string& given, const Evidence& evidence, const RankFacts& root) {
  constexpr int kLastPort = 65535;
  const size_t colon = given.rfind(':');
  const auto port = colon == std::string::npos ? std::nullopt : parseNumber<uint16_t>(given.substr(colon + 1));
  if (!port) return given;
  const std::string address = given.substr(0, colon);
  const int above = *port + root.local_rank;
  return fmt::format("{}:{}",
                     root.host == evidence.ranks.front().host ? address : addressLike(address, evidence, root.host),
                     above <= kLastPort ? above : kLastPort - root.local_rank);
}

/// Every algorithm but the ring and the tree needs some number of GPUs or hosts. Returns nothing if each collective has
/// one of those two already.
std::optional<std::string> withRing(const std::string& algorithms) {
  knowledge::TuningList list("NCCL_ALGO", algorithms);
  bool added = false;
  for (knowledge::TuningList::Words& allowed : list.allowed) {
    if (!allowed.contains("Tree")) added = allowed.insert("Ring").second || added;
  }
  return added && list.unknown_word.empty() ? std::optional(list.text()) : std::nullopt;
}

}  // namespace

Settings subsetSettings(const Evidence& evidence, const std::vector<int>& ranks) {
  if (ranks.empty() || ranks.size() >= evidence.ranks.size()) return {};
  std::vector<const RankFacts*> members;
  std::set<std::string_view> hosts;
  for (int rank : ranks) hosts.insert(members.emplace_back(findRank(evidence.ranks, rank))->host);
  const auto anyHas = [&](const std::string& key) {
    return std::ranges::any_of(members, [&](const RankFacts* rank) { return rank->setting(key).has_value(); });
  };
  Settings settings;
  if (anyHas("NCCL_GRAPH_DUMP_FILE")) settings["NCCL_GRAPH_DUMP_FILE"] = "/dev/null";
  // Unsetting a variable exposes the value in nccl.conf, and NCCL takes an empty one as a value too.
  if (anyHas("NCCL_COMM_ID")) settings["NCCL_COMM_ID"] = std::nullopt;
  for (const RankFacts* rank : members) {
    const auto fromFile = lookup(rank->identity.process.file_settings, "NCCL_COMM_ID");
    if (!fromFile) continue;
    settings["NCCL_COMM_ID"] = ownRootAddress(*fromFile, evidence, *members.front());
    break;
  }

  const size_t onTheseHosts =
      std::ranges::count_if(evidence.ranks, [&](const RankFacts& rank) { return hosts.contains(rank.host); });
  if (hosts.size() > 1 && onTheseHosts == ranks.size()) return settings;
  // A graph file names all of a host's GPUs and cards. Given an empty one, NCCL searches for graphs itself.
  if (anyHas("NCCL_GRAPH_FILE")) settings["NCCL_GRAPH_FILE"] = "/dev/null";
  if (const auto wider = withRing(members.front()->setting("NCCL_ALGO").value_or(""))) settings["NCCL_ALGO"] = wider;
  return settings;
}

}  // namespace ncclprobe::repro
