#include "evidence/calls/flight_recorder.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "evidence/calls/plain_data.hpp"
#include "evidence/fact_collector.hpp"
#include "evidence/fields.hpp"
#include "evidence/secrets.hpp"

namespace ncclprobe::evidence {
namespace {

using Value = PlainData::Value;

constexpr size_t kMostDumpedCalls = 1 << 21;
constexpr size_t kMostGroups = 4096;
constexpr size_t kMostListedRanks = 1 << 24;  // This is for all dumps together. A group counts once.
constexpr size_t kNameBytes = 64;
constexpr size_t kCallNameBytes = 80;

/// PyTorch has several names for most collectives: all_gather, _all_gather_base, allgather_into_tensor_coalesced.
Function torchFunctionOf(std::string name) {
  std::erase(name, '_');
  using enum Collective;
  for (Function function :
       {AllReduce, AllGather, AllToAll, ReduceScatter, Reduce, Broadcast, Gather, Scatter, Send, Recv}) {
    if (name.starts_with(ncclprobe::name(function))) return function;
  }
  return Other;
}

std::optional<DataType> typeOf(std::string_view name) {
  using enum DataType;
  constexpr auto kTypes = std::to_array<std::pair<std::string_view, DataType>>({{"Float", Float},
                                                                                {"BFloat16", Bfloat16},
                                                                                {"Half", Half},
                                                                                {"Double", Double},
                                                                                {"Int", Int32},
                                                                                {"Long", Int64},
                                                                                {"Char", Int8},
                                                                                {"Byte", Uint8},
                                                                                {"Bool", Uint8},
                                                                                {"Float8_e4m3fn", F8e4m3},
                                                                                {"Float8_e5m2", F8e5m2}});
  const auto* const found = std::ranges::find(kTypes, name, &std::pair<std::string_view, DataType>::first);
  return found == kTypes.end() ? std::nullopt : std::optional(found->second);
}

std::optional<uint64_t> elementsOf(Value shapes) {
  if (!shapes.first().is(PlainData::Kind::List)) return std::nullopt;
  uint64_t total = 0;
  for (Value shape : shapes.items()) {
    uint64_t elements = 1;
    for (Value extent : shape.items()) elements *= static_cast<uint64_t>(extent.integer().value_or(0));
    total += elements;
  }
  return total;
}

/// The innermost frame outside PyTorch.
std::string placeOf(Value frames) {
  for (Value frame : frames.items()) {
    const std::string_view file = frame["filename"].text();
    if (!file.ends_with(".py") || contains(file, "/torch/")) continue;
    return fmt::format(" at {}:{}", file.substr(file.rfind('/') + 1, kCallNameBytes),
                       frame["line"].integer().value_or(0));
  }
  return "";
}

double secondsOf(Value nanoseconds) { return static_cast<double>(nanoseconds.integer().value_or(0)) / 1e9; }

/// Reads the call in an entry, without its communicator or number. Returns nothing for other backends.
std::optional<Call> torchCall(Value entry) {
  const std::string_view title = entry["profiling_name"].text();
  if (!title.starts_with("nccl:")) return std::nullopt;
  const std::string_view name = upTo(after(title, ":")).substr(0, kCallNameBytes);
  Call call{.function = torchFunctionOf(std::string(name)),
            .state = entry["state"].text() == "completed" ? CallState::Completed : CallState::Returned,
            .time = secondsOf(entry["time_created_ns"]),
            .note = maskSecrets(std::string(name) + placeOf(entry["frames"])),
            .finish_time = secondsOf(entry["time_discovered_completed_ns"])};
  // In the other collectives, the sizes of the tensors may differ between ranks.
  if (call.function == Function::AllToAll || call.function == Function::Gather || call.function == Function::Scatter ||
      call.function == Function::Other) {
    return call;
  }
  call.count = elementsOf(entry[call.function == Function::ReduceScatter ? "output_sizes" : "input_sizes"]);
  call.type = typeOf(entry["input_dtypes"].first().text());
  if (isTransfer(call.function))
    call.peer = numberAfter(title, call.function == Function::Send ? "->" : "<-").value_or(-1);
  return call;
}

int rankInName(std::string_view name) {
  for (std::string_view suffix : {".gz", ".json", ".pickle", ".pkl"}) {
    if (name.ends_with(suffix)) name.remove_suffix(suffix.size());
  }
  const auto rank = parseNumber<int>(name.substr(name.find_last_not_of("0123456789") + 1));
  if (!rank || *rank >= kMostRanks)
    throw Error(ErrorKind::Input, "its rank is unknown; end the file's name with the rank, as in trace_3");
  return *rank;
}

/// A dump gives a group's ranks either as the text "[0, 1]" or as a list.
std::vector<int> ranksIn(Value list) {
  std::vector<int> ranks;
  const auto add = [&](std::optional<int64_t> rank) {
    if (!rank || *rank < 0 || *rank >= kMostRanks || std::ssize(ranks) == kMostRanks)
      throw Error(ErrorKind::Input, "a process group's list of ranks is not understood");
    ranks.push_back(static_cast<int>(*rank));
  };
  for (Value item : list.items()) add(item.integer());
  for (std::string_view rest = upTo(after(list.text(), "["), "]"); !rest.empty(); rest = after(rest, ","))
    add(parseNumber<int64_t>(trim(upTo(rest, ","))));
  return ranks;
}

/// Turns one dump into one process's record.
class Dump {
 public:
  /// `room` is how many more ranks the dump's groups may list.
  Dump(Value root, ProcessCalls& process, size_t room) : root_(root), process_(process), room_(room) {}

  void read() {
    const std::vector<Value> config = root_["pg_config"].items();
    for (size_t at = 0; at + 1 < config.size(); at += 2) join(config[at].text(), ranksIn(config[at + 1]["ranks"]));
    const std::vector<Value> entries = root_["entries"].items();
    whole_ = !entries.empty();
    int64_t expected = 0;
    for (Value entry : entries) whole_ &= entry["record_id"].integer() == expected++;
    for (Value entry : entries) readEntry(entry);
    for (auto& [name, group] : groups_) finish(group);
    settleStates();
  }

  /// Passes on what only the dumps of all ranks together can settle.
  void describeGroups(QuietGroups& quiet) const {
    const GroupStatuses statuses(root_, localIds_);
    for (const auto& [name, group] : groups_) {
      const Membership& membership = process_.memberships[group.membership];
      if (group.counts_transfers) quiet.noteTransfers(membership.id);
      if (!membership.to_end) quiet.add(process_.rank.value_or(0), group.membership, statuses.countsOf(name));
    }
  }

 private:
  struct Group {
    size_t membership = 0;
    bool has_transfers = false;
    bool counts_transfers = false;  ///< It has had transfers, though the dump may hold none.
    bool listed = true;
    bool has_gaps = false;  ///< Some releases count a batch of transfers as a collective, on the ranks that have one.
  };

  Group* join(std::string_view name, std::vector<int> ranks) {
    name = name.substr(0, kNameBytes);
    if (const auto known = groups_.find(name); known != groups_.end()) return &known->second;
    const int rank = process_.rank.value_or(0);
    const auto own = std::ranges::find(ranks, rank);
    // The default group may list no ranks.
    if (own == ranks.end() && !(ranks.empty() && name == kDefaultGroup)) return nullptr;
    if (groups_.size() == kMostGroups) throw Error(ErrorKind::Input, fmt::format("it has over {} groups", kMostGroups));
    if (ranks.size() > room_)
      throw Error(ErrorKind::Input, fmt::format("the dumps' groups list over {} ranks", kMostListedRanks));
    room_ -= ranks.size();
    // The parts of a split can share a name.
    const bool fromZero = ranks.empty() || ranks.front() == 0;
    process_.memberships.push_back(
        {.id = fromZero ? std::string(name) : fmt::format("{} (from rank {})", name, ranks.front()),
         .rank = ranks.empty() ? rank : static_cast<int>(own - ranks.begin()),
         .size = static_cast<int>(ranks.size())});
    process_.memberships.back().ranks = std::move(ranks);
    return &(groups_[std::string(name)] = {process_.memberships.size() - 1});
  }

  /// The members of a group that pg_config lacks are unknown, but a rank that waits in it must not seem to be free.
  Group& groupOf(std::string_view name) {
    if (Group* group = join(name, {})) return *group;
    Group& group = *join(name, {process_.rank.value_or(0)});
    process_.memberships.back().id = fmt::format("{} (on rank {})", name, process_.rank.value_or(0));
    group.listed = false;
    return group;
  }

  void readEntry(Value entry) {
    std::optional<Call> call = torchCall(entry);
    if (!call) return;
    const std::string_view name = entry["process_group"].first().text().substr(0, kNameBytes);
    Group* group = &groupOf(name);
    if (const auto id = entry["pg_id"].integer()) localIds_.try_emplace(std::string(name), *id);
    group->counts_transfers |= entry["p2p_seq_id"].integer() > 0;
    call->communicator = group->membership;
    Membership& membership = process_.memberships[group->membership];
    const auto sequence = static_cast<uint64_t>(entry["collective_seq_id"].integer().value_or(0));
    const Key key{group->membership, sequence, entry["p2p_seq_id"].integer().value_or(0)};
    const bool closesBatch = entry["profiling_name"].text() == "nccl:coalesced";
    if (!closesBatch && key != batchKey_) {
      batchKey_ = key;
      batchStart_ = process_.calls.size();
    }
    if (entry["retired"].integer() == 1 && call->outstanding())
      timedOut_.push_back(process_.calls.size() - (closesBatch ? 1 : 0));
    if (closesBatch) closeBatch(*call);
    if (!group->listed) {
      if (closesBatch) return;
      if (isTransfer(call->function)) call->function = Function::Other;
      call->sequence = ++membership.issued;
    } else if (isTransfer(call->function)) {
      group->has_transfers = true;
      if (call->peer < 0) return;
      Transfers& counts = membership.transfers[call->peer];
      call->sequence = ++(call->function == Function::Send ? counts.sends : counts.receives);
    } else if (sequence > membership.issued && !(closesBatch && group->has_transfers)) {
      group->has_gaps |= sequence > membership.issued + 1 && (whole_ || membership.issued > 0);
      call->sequence = membership.issued = sequence;
    } else {
      return;  // The collectives of a batch share a number, so only the first is kept.
    }
    process_.calls.push_back(std::move(*call));
  }

  /// Only the last entry of a batch shows the state of its calls.
  void closeBatch(const Call& end) {
    for (size_t at = batchStart_; at < process_.calls.size(); ++at) {
      Call& call = process_.calls[at];
      if (call.communicator != end.communicator) break;
      call.state = end.state;
      call.finish_time = end.finish_time;
      call.group = batchStart_ + 1;
    }
    batchStart_ = process_.calls.size();
  }

  void finish(const Group& group) {
    Membership& membership = process_.memberships[group.membership];
    membership.from_start = group.listed && !(group.has_transfers && group.has_gaps);
    if (whole_) return;
    membership.transfers.clear();
    if (membership.issued > 0) return;
    // The group's collectives were overwritten, or only unfinished calls were dumped.
    membership.to_end = group.has_transfers;
    membership.from_start &= !group.has_transfers;
  }

  /// A group's collectives finish in order.
  void settleStates() {
    for (auto call = process_.calls.rbegin(); call != process_.calls.rend(); ++call) {
      std::optional<uint64_t>& completed = process_.memberships[call->communicator].completed;
      if (isTransfer(call->function)) {
        if (!whole_) call->sequence = 0;
      } else if (completed) {
        call->state = CallState::Completed;
      } else if (call->state == CallState::Completed) {
        completed = call->sequence;
      }
    }
    for (const Call& call : process_.calls) {
      std::optional<uint64_t>& completed = process_.memberships[call.communicator].completed;
      if (!completed && !isTransfer(call.function)) completed = call.sequence - 1;
    }
    process_.stalled = std::ranges::any_of(
        timedOut_, [&](size_t at) { return at < process_.calls.size() && process_.calls[at].outstanding(); });
  }

  using Key = std::tuple<size_t, uint64_t, int64_t>;

  Value root_;
  ProcessCalls& process_;
  size_t room_;
  std::map<std::string, Group, std::less<>> groups_;
  LocalIds localIds_;
  bool whole_ = false;  ///< No entry of the ring buffer has been overwritten.
  std::optional<Key> batchKey_;
  size_t batchStart_ = 0;
  std::vector<size_t> timedOut_;  ///< Calls that PyTorch gave up unfinished.
};

/// Keeps the last calls. If that would lose the oldest unfinished call, it keeps the calls around that one.
void keepAtMost(size_t most, std::vector<Call>& calls) {
  if (calls.size() <= most) return;
  const auto unfinished = static_cast<size_t>(std::ranges::find_if(calls, &Call::outstanding) - calls.begin());
  const auto first = calls.begin() +
                     static_cast<ptrdiff_t>(std::min(calls.size() - most, unfinished - std::min(unfinished, most / 2)));
  calls = std::vector(std::make_move_iterator(first), std::make_move_iterator(first + static_cast<ptrdiff_t>(most)));
}

}  // namespace

bool looksLikeDump(std::string_view start) {
  const bool pickle = start.starts_with('\x80');
  if (!pickle && !trim(start).starts_with('{')) return false;
  return std::ranges::any_of(std::array{"pg_config", "pg_status", "profiling_name"},
                             [&](const std::string& key) { return contains(start, pickle ? key : '"' + key + '"'); });
}

void DumpReader::read(const std::string& name, std::string_view bytes) {
  const PlainData data = bytes.starts_with('\x80') ? PlainData::fromPickle(bytes) : PlainData::fromJson(bytes);
  const Value root = data.root();
  if (!root["entries"].is(PlainData::Kind::List) && !root["pg_config"].is(PlainData::Kind::Dictionary))
    throw Error(ErrorKind::Input, "it has neither entries nor process groups");
  const int rank = rankInName(name);
  if (const auto known = byRank_.find(rank); known != byRank_.end())
    throw Error(ErrorKind::Input, fmt::format("rank {} was already read from {}", rank, known->second.file));
  ProcessCalls process{.rank = rank, .source = CallSource::FlightRecorder, .file = name};
  Dump dump(root, process, kMostListedRanks - listedRanks_);
  dump.read();
  dump.describeGroups(quiet_);
  for (Membership& membership : process.memberships) {
    if (!membership.ranks.empty() && !listed_.insert(membership.id).second) membership.ranks = std::vector<int>();
    listedRanks_ += membership.ranks.size();
  }
  keepAtMost(callsPerRank_, process.calls);
  calls_ += process.calls.size();
  byRank_[rank] = std::move(process);
  if (calls_ <= kMostDumpedCalls) return;
  callsPerRank_ = kMostDumpedCalls / 2 / byRank_.size();
  calls_ = 0;
  for (auto& [itsRank, record] : byRank_) {
    keepAtMost(callsPerRank_, record.calls);
    calls_ += record.calls.size();
  }
}

void DumpReader::addTo(JobCalls& job) && {
  quiet_.settle(byRank_);
  for (auto& [rank, process] : byRank_) job.processes.push_back(std::move(process));
  if (callsPerRank_ != SIZE_MAX)
    job.unseen.push_back(fmt::format("only {} calls of each dump were compared", callsPerRank_));
}

}  // namespace ncclprobe::evidence
