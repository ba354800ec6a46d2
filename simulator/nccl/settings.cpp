#include "simulator/nccl/settings.hpp"
#include "model/network.hpp"

#include <algorithm>
#include <cstdlib>

#include "base/text.hpp"
#include "simulator/cluster/faults.hpp"
#include "simulator/nccl/log.hpp"

namespace ncclprobe::simulator {
namespace {

Distance levelSetting(const Environment& environment, const std::string& key) {
  using enum Distance;
  // The first five can also be given as the numbers 0 to 4, as in older releases.
  constexpr std::array<std::pair<std::string_view, Distance>, 8> kLevels{
      {{"LOC", Loc}, {"PIX", Pix}, {"PXB", Pxb}, {"PHB", Phb}, {"SYS", Sys}, {"NVL", Nvl}, {"NVB", Nvl}, {"PXN", Pxb}}};
  const std::string text = lookup(environment, key).value_or("");
  const auto number = parseNumber<unsigned>(text);
  for (unsigned i = 0; i < kLevels.size(); ++i) {
    const auto& [word, level] = kLevels.at(i);
    if (number ? std::min(*number, 4U) != i : word != text) continue;
    info("INIT,ENV", "{} set by environment to {}", key, word);
    return level;
  }
  return Sys;
}

Cards readCards(const Environment& environment, const Spec& spec) {
  if (spec.cards == 0) return {};
  Cards cards{.gid = static_cast<int>(integerSetting(environment, "NCCL_IB_GID_INDEX", kUsualGid))};
  const std::string filter = textSetting(environment, "NCCL_IB_HCA").value_or("");
  for (int card = 0; card < spec.cards; ++card) cards.mask |= passesFilter(cardName(card), filter, 1) ? 1U << card : 0;
  return cards;
}

Transport readNetwork(const Environment& environment, const Spec& spec, const Cards& cards) {
  const auto plugin = textSetting(environment, "NCCL_NET_PLUGIN");
  if (plugin != "none") {
    info("INIT,NET", "NET/Plugin: Could not find: libnccl-net{}.so", plugin ? "-" + *plugin : "");
  }
  const bool enabled = integerSetting(environment, "NCCL_IB_DISABLE", 0) == 0;
  const bool infiniBand = enabled && spec.hosts && (spec.cards == 0 || cards.mask != 0);
  if (enabled && !infiniBand) info("INIT,NET", "NET/IB : No device found.");
  const auto wanted = textSetting(environment, "NCCL_NET");
  if (!wanted) return infiniBand ? Transport::Ib : Transport::Socket;
  if (lowerCase(*wanted) == "socket") return Transport::Socket;
  if (lowerCase(*wanted) == "ib" && infiniBand) return Transport::Ib;
  fail(ncclInvalidUsage, "plugin/net.cc:334", "Failed to initialize any NET plugin");
}

// The words are in the order of Graph, Protocol and Function.
constexpr std::string_view kAlgorithmWords = "tree,ring,nvls,nvlstree,collnetdirect,collnetchain,pat";
constexpr std::string_view kProtocolWords = "ll,ll128,simple";
constexpr std::string_view kFunctionWords = "allreduce,allgather,reducescatter,broadcast,reduce";

size_t indexOf(std::string_view known, std::string_view word, const char* kind, const std::string& setting) {
  const auto choices = split(known, ',');
  const auto found = std::ranges::find(choices, lowerCase(trim(word)));
  if (found == choices.end()) {
    fail(ncclInvalidUsage, "graph/tuning.cc:119",
         fmt::format("Unrecognized {} token \"{}\" when parsing \"{}\"", kind, word, setting));
  }
  return found - choices.begin();
}

/// Parses a setting such as "ring;allreduce:^tree".
Tuning::Masks parseMasks(const std::string& setting, std::string_view known) {
  Tuning::Masks masks;
  masks.fill(~0U);
  for (const std::string& part : split(setting, ';')) {
    if (part.empty()) continue;
    const size_t colon = part.find(':');
    const std::string list = colon == std::string::npos ? part : part.substr(colon + 1);
    const bool excludes = list.starts_with('^');
    unsigned mask = 0;
    for (const std::string& word : split(list.substr(excludes ? 1 : 0), ',')) {
      mask |= 1U << indexOf(known, word, "element", setting);
    }
    if (excludes) mask = ~mask;
    if (colon == std::string::npos) {
      masks.fill(mask);
    } else {
      masks.at(indexOf(kFunctionWords, part.substr(0, colon), "prefix", setting)) = mask;
    }
  }
  return masks;
}

std::vector<Protocol> preferredProtocols(Graph graph, uint64_t bytes) {
  using enum Protocol;
  if (graph == Graph::Nvls) return {Simple};
  if (bytes < 32 << 10) return {Ll, Ll128, Simple};
  if (bytes <= 256 << 10) return {Ll128, Simple, Ll};
  return {Simple, Ll128, Ll};
}

std::vector<Graph> preferredGraphs(Function function, uint64_t bytes, int hosts, bool nvls) {
  std::vector<Graph> graphs{Graph::Ring};
  if (function == Function::AllReduce) {
    const uint64_t largestTree = hosts > 1 ? 128 << 10 : 4 << 10;
    graphs.insert(bytes <= largestTree ? graphs.begin() : graphs.end(), Graph::Tree);
  }
  if (nvls && !hasRoot(function)) graphs.insert(graphs.begin(), Graph::Nvls);
  return graphs;
}

}  // namespace

TransportSettings readTransportSettings(const Environment& environment, const Spec& spec, int host) {
  TransportSettings settings;
  settings.cards = readCards(environment, spec);
  if (spec.miscabled && spec.miscabled->first == host) settings.miscabled_card = spec.miscabled->second;
  settings.network = readNetwork(environment, spec, settings.cards);
  const bool p2pDisabled = integerSetting(environment, "NCCL_P2P_DISABLE", 0) == 1;
  settings.p2p_level = p2pDisabled ? Distance::Loc : levelSetting(environment, "NCCL_P2P_LEVEL");
  if (!spec.peer_access) settings.p2p_level = Distance::Loc;
  settings.shm = integerSetting(environment, "NCCL_SHM_DISABLE", 0) != 1;
  settings.gdr = levelSetting(environment, "NCCL_NET_GDR_LEVEL") >= Distance::Pix;
  const bool hasNvls = std::ranges::any_of(spec.faults, [](const Fault& f) { return f.transport == Transport::Nvls; });
  const bool sharesNode = settings.shm || settings.p2p_level != Distance::Loc;
  settings.nvls = integerSetting(environment, "NCCL_NVLS_ENABLE", 2) != 0 && hasNvls && sharesNode;
  settings.cumem = integerSetting(environment, "NCCL_CUMEM_ENABLE", 1) != 0;
  settings.lazy = integerSetting(environment, "NCCL_RUNTIME_CONNECT", 1) != 0 && settings.cumem;
  integerSetting(environment, "NCCL_CUMEM_HOST_ENABLE", 1);  // It is only logged, as SHM looks the same either way.
  settings.buffer_bytes = integerSetting(environment, "NCCL_BUFFSIZE", settings.buffer_bytes);
  for (size_t index = 0; index < settings.rates.size(); ++index)
    settings.rates.at(index) = transportRate(static_cast<Transport>(index), spec);
  return settings;
}

int64_t integerSetting(const Environment& environment, const std::string& key, int64_t otherwise) {
  const std::string text = lookup(environment, key).value_or("");
  if (text.empty()) return otherwise;
  const int64_t value = std::strtoll(text.c_str(), nullptr, 0);
  info("ENV", "{} set by environment to {}.", key, value);
  return value;
}

std::optional<std::string> textSetting(const Environment& environment, const std::string& key) {
  auto text = lookup(environment, key);
  if (text) info("ENV", "{} set by environment to {}", key, *text);
  return text;
}

const char* ncclName(Function function) {
  constexpr std::array kNames{"AllReduce", "AllGather", "ReduceScatter", "Broadcast", "Reduce",
                              "AlltoAll",  "Gather",    "Scatter",       "Send",      "Recv"};
  return kNames.at(static_cast<size_t>(function));
}

Tuning::Tuning(const Environment& environment)
    : algorithms_(parseMasks(textSetting(environment, "NCCL_ALGO").value_or(""), kAlgorithmWords)),
      protocols_(parseMasks(textSetting(environment, "NCCL_PROTO").value_or(""), kProtocolWords)) {}

Choice Tuning::choose(Function function, uint64_t bytes, int hosts, bool nvls) const {
  if (isTransfer(function)) return {Graph::Direct, Protocol::Simple};
  const auto allows = [function](const Masks& masks, auto word) {
    return (masks.at(static_cast<size_t>(function)) >> static_cast<unsigned>(word) & 1) != 0;
  };
  for (const Graph graph : preferredGraphs(function, bytes, hosts, nvls)) {
    for (const Protocol protocol : preferredProtocols(graph, bytes)) {
      if (allows(algorithms_, graph) && allows(protocols_, protocol)) return {graph, protocol};
    }
  }
  fail(ncclInvalidUsage, "enqueue.cc:1798",
       fmt::format("Error : no algorithm/protocol available for function {}.", ncclName(function)));
}

}  // namespace ncclprobe::simulator
