#include "model/script.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "model/json.hpp"
#include "model/json_limits.hpp"
#include "model/text.hpp"

namespace ncclprobe {
namespace {

constexpr const char* kVersionKey = "ncclprobe_script";
constexpr uint64_t kLargestCount = uint64_t{1} << 40;  // beyond any GPU, and no size made from it overflows

bool rooted(Collective collective) { return collective == Collective::Broadcast || collective == Collective::Reduce; }

void require(bool condition, const std::string& complaint) {
  if (!condition) throw Error(ErrorKind::Input, complaint);
}

template <typename List>
bool within(int index, const List& list) {
  return index >= 0 && index < std::ssize(list);
}

void validate(const Script& script) {
  require(!script.calls.empty(), "it has no calls");
  for (const std::vector<int>& members : script.communicators) {
    require(std::ranges::all_of(members, [&](int rank) { return within(rank, script.order); }) &&
                std::set(members.begin(), members.end()).size() == members.size(),
            "a communicator has a rank twice, or one that does not exist");
  }
  std::vector<std::vector<int>> makers(script.calls.size());
  for (int rank = 0; rank < std::ssize(script.order); ++rank) {
    for (const CallGroup& group : script.order[rank]) {
      for (int call : group) {
        require(within(call, script.calls), fmt::format("there is no call {}", call));
        makers[call].push_back(rank);
      }
    }
  }
  for (int index : script.allCalls()) {
    const ScriptCall& call = script.calls[index];
    require(within(call.communicator, script.communicators), fmt::format("call {} has no communicator", index));
    const std::vector<int>& members = script.communicators[call.communicator];
    require(within(call.root, members) && within(call.receiver, members),
            fmt::format("call {} names a rank outside its communicator", index));
    require(call.count > 0 && call.count <= kLargestCount, fmt::format("call {} has an impossible count", index));
    require(makers[index] == script.ranksOf(index),
            fmt::format("call {} is not made once by each of its ranks", index));
  }
}

/// A call among the ranks that are left. `places` has each member's new rank in the communicator, or -1.
std::optional<ScriptCall> narrowed(ScriptCall call, const std::vector<int>& places) {
  const bool lostEnd = places[call.root] < 0 || places[call.receiver] < 0;
  if (call.isMessage() ? lostEnd : std::ranges::max(places) < 0) return std::nullopt;
  call.root = rooted(call.collective) || call.isMessage() ? std::max(places[call.root], 0) : 0;
  call.receiver = call.isMessage() ? places[call.receiver] : 0;
  return call;
}

}  // namespace

std::vector<int> Script::allCalls() const {
  std::vector<int> all(calls.size());
  std::iota(all.begin(), all.end(), 0);
  return all;
}

std::vector<int> Script::ranksOf(int call) const {
  const ScriptCall& made = calls[call];
  const std::vector<int>& members = communicators[made.communicator];
  const std::set<int> ranks = made.isMessage() ? std::set{members[made.root], members[made.receiver]}
                                               : std::set(members.begin(), members.end());
  return {ranks.begin(), ranks.end()};
}

uint64_t Script::bytesOf(int call) const {
  const ScriptCall& made = calls[call];
  const bool perRank = made.collective == Collective::AllGather || made.collective == Collective::ReduceScatter ||
                       made.collective == Collective::AllToAll;
  return made.count * elementSize(made.type) * (perRank ? communicators[made.communicator].size() : 1);
}

std::string Script::describe(int call) const {
  const ScriptCall& made = calls[call];
  const std::vector<int>& members = communicators[made.communicator];
  const std::string data = fmt::format("{} {}", made.count, name(made.type));
  if (made.isMessage())
    return fmt::format("send of {} from rank {} to rank {}", data, members[made.root], members[made.receiver]);
  return fmt::format("{} of {}{} on {}{}", name(made.collective), data,
                     reduces(made.collective) ? " (" + name(made.op) + ")" : "", describeRanks(members),
                     rooted(made.collective) ? fmt::format(", root {}", members[made.root]) : "");
}

std::string scriptText(const Script& script) {
  const auto lines = [](const auto& items) {
    std::vector<std::string> texts;
    texts.reserve(items.size());
    for (const auto& item : items) texts.push_back("  " + Json(item).dump());
    return "[\n" + join(texts, ",\n") + "\n ]";
  };
  return fmt::format("{{\n \"{}\": {},\n \"communicators\": {},\n \"calls\": {},\n \"order\": {}\n}}\n", kVersionKey,
                     Script::kVersion, lines(script.communicators), lines(script.calls), lines(script.order));
}

Script parseScript(std::string_view text) {
  checkJsonLimits(text);
  Json json;
  try {
    json = Json::parse(text);
  } catch (const Json::exception&) {
    require(!contains(text, kVersionKey), "its JSON is damaged or cut off");
  }
  require(json.is_object() && json.contains(kVersionKey) && json[kVersionKey].is_number_integer(),
          "it is not a script that replay wrote");
  require(json[kVersionKey] == Script::kVersion,
          fmt::format("it has version {}, and this ncclprobe reads version {}; use the release that wrote it",
                      json[kVersionKey].dump(), Script::kVersion));
  Script script;
  try {
    json.at("communicators").get_to(script.communicators);
    json.at("calls").get_to(script.calls);
    json.at("order").get_to(script.order);
  } catch (const std::exception& error) {
    throw Error(ErrorKind::Input, std::string("it is damaged: ") + error.what());
  }
  validate(script);
  return script;
}

Excerpt excerpt(const Script& script, const std::vector<int>& calls, const std::vector<int>& ranks) {
  std::vector<int> newRanks(script.order.size(), -1);
  for (int rank = 0; rank < std::ssize(ranks); ++rank) {
    if (within(ranks[rank], newRanks)) newRanks[ranks[rank]] = rank;
  }
  std::vector<std::vector<int>> members(script.communicators.size());
  std::vector<std::vector<int>> places(script.communicators.size());
  for (size_t i = 0; i < members.size(); ++i) {
    for (int rank : script.communicators[i]) {
      places[i].push_back(newRanks[rank] < 0 ? -1 : static_cast<int>(members[i].size()));
      if (newRanks[rank] >= 0) members[i].push_back(newRanks[rank]);
    }
  }

  Excerpt result;
  Script& part = result.script;
  std::map<int, int> newCommunicators;
  std::vector<int> newCalls(script.calls.size(), -1);
  for (int index : calls) {
    std::optional<ScriptCall> call = narrowed(script.calls[index], places[script.calls[index].communicator]);
    if (!call) continue;
    const auto [entry, added] = newCommunicators.try_emplace(call->communicator, part.communicators.size());
    if (added) part.communicators.push_back(members[call->communicator]);
    call->communicator = entry->second;
    newCalls[index] = static_cast<int>(part.calls.size());
    part.calls.push_back(*call);
    result.origins.push_back(index);
  }
  for (int rank : ranks) {
    std::vector<CallGroup>& order = part.order.emplace_back();
    if (!within(rank, script.order)) continue;
    for (CallGroup group : script.order[rank]) {
      for (int& call : group) call = newCalls[call];
      std::erase(group, -1);
      if (!group.empty()) order.push_back(std::move(group));
    }
  }
  return result;
}

Workload workloadOf(std::shared_ptr<const Script> script, std::vector<int> calls) {
  std::set<Collective> collectives;
  std::set<DataType> types;
  std::set<ReduceOp> ops;
  std::set<uint64_t> sizes;
  for (int call : calls) {
    collectives.insert(script->calls[call].collective);
    types.insert(script->calls[call].type);
    ops.insert(script->calls[call].op);
    sizes.insert(script->bytesOf(call));
  }
  return {.collectives = {collectives.begin(), collectives.end()},
          .types = {types.begin(), types.end()},
          .ops = {ops.begin(), ops.end()},
          .min_bytes = sizes.empty() ? 0 : *sizes.begin(),
          .max_bytes = sizes.empty() ? 0 : *sizes.rbegin(),
          .script = std::move(script),
          .calls = std::move(calls)};
}

NCCLPROBE_JSON_FIELDS(ScriptCall, communicator, collective, type, op, count, root, receiver)
NCCLPROBE_JSON_FIELDS(Split, communicator, rank, ranks)
NCCLPROBE_JSON_FIELDS(Turn, number, indices, calls)
NCCLPROBE_JSON_FIELDS(ScriptPart, splits, turns)
NCCLPROBE_JSON_FIELDS(ReplayFacts, calls, left_out, faults)

}  // namespace ncclprobe
