#include "simulator/cluster/spec.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "base/text.hpp"

namespace ncclprobe::simulator {
namespace {

[[noreturn]] void reject(const std::string& reason) { throw Error(ErrorKind::Usage, reason); }

int parseAtLeast(int least, const std::string& text) {
  const auto number = parseNumber<int>(text);
  if (!number || *number < least) reject(fmt::format("'{}' is not a whole number of at least {}", text, least));
  return *number;
}

std::pair<int, int> parseLink(const std::string& text) {
  const auto ends = split(text, '-');
  if (ends.size() != 2) reject(fmt::format("'{}' is not a link such as 0-1", text));
  const std::pair link(parseAtLeast(0, ends[0]), parseAtLeast(0, ends[1]));
  if (link.first == link.second) reject("a link joins two different ranks");
  return link;
}

double parseChance(const std::string& text) {
  const auto chance = parseNumber<double>(text);
  if (chance && *chance >= 0 && *chance <= 1) return *chance;
  reject(fmt::format("'{}' is not a probability from 0 to 1", text));
}

double parseRate(const std::string& text) {
  const auto rate = parseNumber<double>(text);
  if (rate && *rate >= 0.001 && *rate <= 1e6) return *rate;
  reject(fmt::format("'{}' is not a rate in GB/s", text));
}

std::pair<std::string, std::string> keyAndValue(std::string_view text) {
  const size_t equals = text.find('=');
  if (equals == std::string_view::npos) return {std::string(trim(text)), ""};
  return {std::string(trim(text.substr(0, equals))), std::string(trim(text.substr(equals + 1)))};
}

enum class Condition {
  Transport,
  Protocol,
  Algorithm,
  Stage,
  Rank,
  Host,
  Link,
  MinBytes,
  MinRanks,
  Chance,
  Version,
  Nic,
  Path,
  Gid,
  Mtu,
  CrossRail,
  GpuMemory
};
NCCLPROBE_NAMES(Condition, "transport", "proto", "algo", "stage", "rank", "host", "link", "min-bytes", "min-ranks",
                "chance", "version", "nic", "path", "gid", "mtu", "cross-rail", "gpu-memory");

void setCondition(Fault& fault, Condition key, const std::string& value) {
  if (key == Condition::Transport) fault.transport = parseName<Transport>(value);
  if (key == Condition::Protocol) fault.protocol = parseName<Protocol>(value);
  if (key == Condition::Algorithm) fault.algorithm = parseName<Algorithm>(value);
  if (key == Condition::Stage) fault.stage = parseName<FaultStage>(value);
  if (key == Condition::Rank) fault.rank = parseAtLeast(0, value);
  if (key == Condition::Host) fault.host = parseAtLeast(0, value);
  if (key == Condition::Link) fault.link = parseLink(value);
  if (key == Condition::MinBytes) fault.min_bytes = parseSize(value);
  if (key == Condition::MinRanks) fault.min_ranks = parseAtLeast(1, value);
  if (key == Condition::Chance) fault.chance = parseChance(value);
  if (key == Condition::Nic) fault.nic = parseAtLeast(0, value);
  if (key == Condition::Path) fault.path = parseLink(value);
  if (key == Condition::Gid) fault.gid = parseAtLeast(0, value);
  if (key == Condition::Mtu) fault.mtu = parseAtLeast(1, value);
  if (key == Condition::CrossRail) fault.cross_rail = true;
  if (key == Condition::GpuMemory) fault.gpu_memory = true;
  if (key == Condition::Version) {
    fault.version = parseVersion(value);
    if (!fault.version) reject(fmt::format("'{}' is not a version such as 2.27.7", value));
  }
}

/// A fault that can never occur would make the machine look healthy.
void rejectImpossible(const Fault& fault) {
  const bool tuned = fault.protocol || fault.algorithm;
  if (fault.stage == FaultStage::Init && (tuned || fault.min_bytes > 0 || fault.effect == Effect::Corrupt)) {
    reject("stage=init moves no data, so corrupt, proto, algo and min-bytes cannot apply");
  }
  if (fault.needsCards() &&
      (fault.transport.value_or(Transport::Ib) != Transport::Ib || fault.stage == FaultStage::P2p))
    reject("only transport=ib goes through cards");
  if (fault.stage == FaultStage::Fabric && (tuned || fault.version || fault.rank || fault.link || fault.min_ranks > 2))
    reject("stage=fabric is a raw write between two cards: it has no proto, algo, version or ranks");
  const bool otherTransport =
      fault.transport.value_or(Transport::P2p) != Transport::P2p && fault.transport != Transport::Shm;
  if (fault.stage == FaultStage::P2p && fault.transport == Transport::Shm && fault.link)
    reject("stage=p2p,transport=shm is a copy between a GPU and its host, so it has no link");
  if (fault.stage == FaultStage::P2p && (tuned || otherTransport || fault.version || fault.min_ranks > 2)) {
    reject("stage=p2p is a raw copy between two GPUs: it has no proto, algo, version or other transport");
  }
}

Fault parseFault(const std::vector<std::string>& parts) {
  Fault fault{.effect = parseName<Effect>(trim(parts.front()))};
  std::set<std::string> seen;
  for (size_t i = 1; i < parts.size(); ++i) {
    const auto [key, value] = keyAndValue(parts[i]);
    if (!seen.insert(key).second) reject(fmt::format("'{}' is given twice", key));
    setCondition(fault, parseName<Condition>(key), value);
  }
  rejectImpossible(fault);
  return fault;
}

void addItem(Spec& spec, std::string_view item) {
  if (item.empty()) reject("it is empty");
  const auto [key, value] = keyAndValue(item);
  if (key == "healthy") reject("'healthy' stands alone");
  if (key == "hosts") {
    if (spec.hosts) reject("'hosts' is given twice");
    spec.hosts = parseAtLeast(1, value);
  } else if (key == "machine") {
    if (spec.machine) reject("'machine' is given twice");
    if (value.empty() || ::access((value + "/sys").c_str(), F_OK) != 0) reject("that is no folder with a sys in it");
    spec.machine = value;
  } else if (key == "p2p-rate" || key == "ib-rate") {
    (key == "p2p-rate" ? spec.p2p_gbps : spec.ib_gbps) = parseRate(value);
  } else if (key == "cards") {
    spec.cards = parseAtLeast(1, value);
    if (spec.cards > kMostCards) reject(fmt::format("NCCL uses at most {} cards", kMostCards));
  } else if (item == "roce") {
    spec.roce = true;
  } else if (key == "miscabled") {
    const auto parts = split(value, ':');
    if (parts.size() != 2) reject(fmt::format("'{}' is not a host and a card, such as 2:0", value));
    spec.miscabled = {parseAtLeast(0, parts[0]), parseAtLeast(0, parts[1])};
  } else if (key == "no-memlock") {
    spec.hosts_without_memlock.push_back(parseAtLeast(0, value));
  } else if (key == "no-gpu") {
    spec.ranks_without_gpu.push_back(parseAtLeast(0, value));
  } else if (item == "no-peer-access") {
    spec.peer_access = false;
  } else {
    spec.faults.push_back(parseFault(split(item, ',')));
  }
}

/// Checks that the one item in `item` fits the whole spec and the launch.
void checkFit(const Spec& item, const Spec& whole, std::optional<int> ranks) {
  const std::optional<int> hosts = whole.hosts;
  const auto within = [](std::optional<int> index, std::optional<int> count, const char* noun) {
    if (index && count && *index >= *count) {
      reject(fmt::format("there is no {} {} among {}, numbered from 0", noun, *index, counted(*count, noun)));
    }
  };
  if (item.hosts && ranks && *ranks % *item.hosts != 0) {
    reject(fmt::format("{} cannot form {} equal hosts", counted(*ranks, "rank"), *item.hosts));
  }
  for (const int rank : item.ranks_without_gpu) within(rank, ranks, "rank");
  if (item.cards > 0 && (!hosts || whole.machine)) reject("it needs hosts=N, and a recorded machine has its own cards");
  const bool ofCards = item.roce || item.miscabled || !item.hosts_without_memlock.empty() ||
                       std::ranges::any_of(item.faults, &Fault::needsCards);
  if (ofCards && whole.cards == 0) reject("it needs cards=N");
  for (const int host : item.hosts_without_memlock) within(host, hosts, "host");
  if (item.miscabled) {
    within(item.miscabled->first, hosts, "host");
    if (item.miscabled->second + 1 >= whole.cards) reject("there is no card after that one, whose rail it could be on");
  }
  for (const Fault& fault : item.faults) {
    if (fault.gid && !whole.roce) reject("it needs roce");
    within(fault.nic, whole.cards, "card");
    if (fault.path) within(std::max(fault.path->first, fault.path->second), hosts, "host");
    within(fault.rank, ranks, "rank");
    if (fault.link) within(std::max(fault.link->first, fault.link->second), ranks, "rank");
    within(fault.host, hosts, "host");
    if (fault.host && ranks && *fault.host >= *ranks) {
      reject(fmt::format("there is no host {} in a launch of {}", *fault.host, counted(*ranks, "rank")));
    }
  }
}

template <typename Action>
void forEachItem(std::string_view text, Action action) {
  for (const std::string& item : split(text, ';')) {
    try {
      action(trim(item));
    } catch (const Error& error) {
      reject(printable(fmt::format("--simulate item '{}': {}", item, error.what())));
    }
  }
}

}  // namespace

Spec parseSpec(std::string_view text, std::optional<int> ranks) {
  if (trim(text).empty()) reject("--simulate needs a spec, such as 'healthy' or 'hang,transport=p2p'");
  Spec spec;
  if (trim(text) == "healthy") return spec;
  forEachItem(text, [&](std::string_view item) { addItem(spec, item); });
  forEachItem(text, [&](std::string_view item) {
    Spec alone;
    addItem(alone, item);
    checkFit(alone, spec, ranks);
  });
  return spec;
}

std::optional<int> parseVersion(std::string_view text) {
  const auto parts = split(text, '.');
  if (parts.size() != 3) return std::nullopt;
  int code = 0;
  for (const std::string& part : parts) {
    const auto number = parseNumber<int>(part);
    if (!number || *number < 0 || *number > 99) return std::nullopt;
    code = code * 100 + *number;
  }
  return code;
}

}  // namespace ncclprobe::simulator
