// Calls that belong together and differ. This needs no stall: such a job may run on, with wrong data.
#include <fmt/core.h>

#include <map>

#include "diagnosis/detectors/calls/job.hpp"
#include "diagnosis/detectors/logs/reading.hpp"
#include "diagnosis/next_commands.hpp"
#include "model/wording.hpp"

namespace ncclprobe::diagnosis::calls {
namespace {

constexpr uint64_t kNever = UINT64_MAX;
constexpr size_t kMostSides = 4;

template <typename T>
bool conflict(const std::optional<T>& one, const std::optional<T>& other) {
  return one && other && *one != *other;
}

/// What all ranks must agree on.
struct Signature {
  Function function;
  std::optional<uint64_t> count;
  std::optional<DataType> type;
  std::optional<ReduceOp> op;
  std::optional<int> root;

  explicit Signature(const Call& call)
      : function(call.function),
        count(call.count),
        type(call.type),
        op(reduces(call.function) ? call.op : std::nullopt),
        root(hasRoot(call.function) && call.peer >= 0 ? std::optional(call.peer) : std::nullopt) {}
  auto operator<=>(const Signature&) const = default;

  /// Empty if they agree as far as both are known.
  [[nodiscard]] std::string_view differenceTo(const Signature& other) const {
    if (function != other.function) return "kind of collective";
    if (conflict(type, other.type)) return "type";
    if (conflict(count, other.count)) return "count";
    if (conflict(op, other.op)) return "operator";
    return conflict(root, other.root) ? "root" : "";
  }
};

bool comparable(const Member& member) { return member.membership->from_start; }

uint64_t firstDifferentCall(const Communicator& communicator) {
  std::unordered_map<uint64_t, Signature> known;
  uint64_t first = kNever;
  for (const Member& member : communicator.members) {
    for (const Call* call : member.collectives) {
      if (!comparable(member) || call->sequence >= first) break;
      if (call->function == Function::Other) continue;
      const Signature own(*call);
      if (!known.try_emplace(call->sequence, own).first->second.differenceTo(own).empty()) first = call->sequence;
    }
  }
  return first;
}

uint64_t firstDifferentHash(const Communicator& communicator) {
  std::unordered_map<uint64_t, uint64_t> known;
  uint64_t first = kNever;
  for (const Member& member : communicator.members) {
    for (const auto& [sequence, hash] : member.membership->hashes) {
      if (!comparable(member) || sequence >= first) break;
      if (known.try_emplace(sequence, hash).first->second != hash) first = sequence;
    }
  }
  return first;
}

using Side = std::vector<const Member*>;

/// Groups the members by what `keyOf` gives for them, the largest side first. Those for which it gives nothing are left
/// out.
template <typename Key, typename KeyOf>
std::vector<Side> sidesBy(const Communicator& communicator, KeyOf keyOf) {
  std::map<Key, size_t> numbers;
  std::vector<Side> sides;
  for (const Member& member : communicator.members) {
    const std::optional<Key> key = comparable(member) ? keyOf(member) : std::nullopt;
    if (!key) continue;
    const auto [number, added] = numbers.try_emplace(*key, sides.size());
    if (added) sides.emplace_back();
    sides[number->second].push_back(&member);
  }
  std::ranges::stable_sort(sides, std::greater{}, &Side::size);
  return sides;
}

struct Difference {
  const Communicator* communicator = nullptr;
  uint64_t sequence = 0;
  bool exact = false;  ///< Else the difference lies at or before `sequence`, and only hashes show it.
  std::vector<Side> sides;

  [[nodiscard]] const Member& one() const { return *sides[0].front(); }
  [[nodiscard]] const Member& other() const { return *sides[1].front(); }
  /// A call that the records no longer hold counts as earlier than all that they do.
  [[nodiscard]] double time() const { return exact ? one().collective(sequence)->time : 0; }
  /// The last collective up to which the hashes show the two largest sides to agree.
  [[nodiscard]] uint64_t lastAgreed() const {
    uint64_t agreed = 0;
    for (const auto& [at, hash] : one().membership->hashes) {
      if (at < sequence && other().membership->hashes.contains(at)) agreed = at;
    }
    return agreed;
  }
};

std::optional<Difference> differenceIn(const Communicator& communicator) {
  const uint64_t byCall = firstDifferentCall(communicator);
  const uint64_t byHash = firstDifferentHash(communicator);
  if (byCall == kNever && byHash == kNever) return std::nullopt;
  if (byCall <= byHash) {
    const auto signatureOf = [&](const Member& member) {
      const Call* call = member.collective(byCall);
      return call == nullptr || call->function == Function::Other ? std::nullopt : std::optional(Signature(*call));
    };
    return Difference{&communicator, byCall, true, sidesBy<Signature>(communicator, signatureOf)};
  }
  const auto hashOf = [&](const Member& member) {
    const auto found = member.membership->hashes.find(byHash);
    return found == member.membership->hashes.end() ? std::nullopt : std::optional(found->second);
  };
  return Difference{&communicator, byHash, false, sidesBy<uint64_t>(communicator, hashOf)};
}

std::string nameOf(const Job& job, const Side& side) {
  std::vector<int> ranks;
  for (const Member* member : side) ranks.push_back(member->rank);
  ranks = sortedSet(ranks);
  if (!ranks.empty()) return describeRanks(ranks);
  return job.nameOf({side.front()->process}) + (side.size() > 1 ? " and others" : "");
}

/// Blames all sides, except one that is a majority.
void blameSides(const Job& job, const std::vector<Side>& sides, Candidate& finding) {
  size_t voters = 0;
  for (const Side& side : sides) voters += side.size();
  const bool majority = 2 * sides.front().size() > voters;
  std::vector<size_t> processes;
  std::vector<int> ranks;
  for (size_t index = majority ? 1 : 0; index < sides.size(); ++index) {
    for (const Member* member : sides[index]) {
      processes.push_back(member->process);
      ranks.push_back(member->rank);
    }
  }
  job.blame(finding, processes);
  finding.ranks = sortedSet(ranks);
  if (!majority)
    finding.evidence.emplace_back("no call has a majority of the ranks, so any of them may be the wrong one");
}

Candidate describeCalls(const Job& job, const Difference& difference) {
  const uint64_t sequence = difference.sequence;
  const Call& usual = *difference.one().collective(sequence);
  const Call& odd = *difference.other().collective(sequence);
  const std::string_view field = Signature(usual).differenceTo(Signature(odd));
  Candidate finding{.title = fmt::format("ranks make different calls at collective {}{}: {} on {}, but {} on {}",
                                         sequence, job.where(*difference.communicator), describe(odd),
                                         nameOf(job, difference.sides[1]), describe(usual),
                                         nameOf(job, difference.sides[0]))};
  for (size_t index = 0; index < std::min(difference.sides.size(), kMostSides); ++index) {
    const Side& side = difference.sides[index];
    finding.evidence.push_back(nameOf(job, side) + ": " + withNote(*side.front()->collective(sequence)));
  }
  if (!field.empty())
    finding.evidence.insert(finding.evidence.begin(), fmt::format("the calls differ in the {}", field));
  const uint64_t held =
      std::max(difference.one().collectives.front()->sequence, difference.other().collectives.front()->sequence);
  if (const uint64_t agreed = difference.lastAgreed(); held > agreed + 1 && !difference.one().membership->presumed) {
    finding.evidence.push_back(
        fmt::format("collectives {} to {} are too old to be in the record, and may differ too", agreed + 1, held - 1));
  }
  return finding;
}

Candidate describeRange(const Job& job, const Difference& difference) {
  return {.title = fmt::format("ranks made different calls between collectives {} and {}{}: {} against {}",
                               difference.lastAgreed() + 1, difference.sequence, job.where(*difference.communicator),
                               nameOf(job, difference.sides[1]), nameOf(job, difference.sides[0])),
          .evidence = {"these calls are too old to be in the record, but the ranks' checksums of them differ"}};
}

/// Whether lines missing from one log would look the same: its calls would be the other's, at shifted places.
bool mayBeLostLines(const Difference& difference) {
  if (difference.one().membership->issued == difference.other().membership->issued) return false;
  const auto alsoMakes = [&](const Member& member, const Member& maker) {
    const Signature wanted(*maker.collective(difference.sequence));
    return std::ranges::any_of(member.collectives, [&](const Call* call) { return Signature(*call) == wanted; });
  };
  return !difference.exact || alsoMakes(difference.one(), difference.other());
}

/// Whether the job went on well past the difference, which ranks that really disagree seldom do.
bool ranOn(const Difference& difference) {
  constexpr uint64_t kFewCalls = 16;
  const Membership& odd = *difference.other().membership;
  return odd.closed || odd.issued > difference.sequence + kFewCalls;
}

/// Lowers the confidence of a difference that comes from a log, which can lose lines.
void weighLog(const Evidence& evidence, const Difference& difference, Candidate& finding) {
  if (difference.one().membership->presumed) {
    finding.confidence = Confidence::Suspect;
    finding.caveat = "the log has no init lines: the calls were lined up by opCount, and ranks numbered by their GPUs";
    finding.settle = "NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=INIT,COLL COMMAND    # then analyze the whole log";
    return;
  }
  finding.confidence = Confidence::Likely;
  if (!mayBeLostLines(difference)) return;
  finding.confidence = Confidence::Suspect;
  finding.title += "; or lines are missing from a log";
  finding.settle = kWatchJob;
  if (ranOn(difference) && !(evidence.logs && logs::troubled(*evidence.logs))) finding.severity = Severity::Info;
}

Candidates differentCollectives(const Evidence& evidence, const Job& job) {
  std::vector<Difference> differences;
  for (const Communicator& communicator : job.communicators) {
    auto difference = differenceIn(communicator);
    // Transfers before the log's start can set the ranks' opCounts apart.
    if (difference && !(difference->one().membership->presumed && ranOn(*difference)))
      differences.push_back(std::move(*difference));
  }
  if (differences.empty()) return {};
  const Difference& first = *std::ranges::min_element(differences, {}, &Difference::time);
  Candidate finding = first.exact ? describeCalls(job, first) : describeRange(job, first);
  finding.confidence = Confidence::Proven;
  finding.basis = Basis::CallRecords;
  blameSides(job, first.sides, finding);
  if (differences.size() > 1)
    finding.evidence.push_back("calls differ in " + counted(differences.size() - 1, "other communicator") + " too");
  if (job.source == CallSource::CollLines) weighLog(evidence, first, finding);
  return {finding};
}

}  // namespace

Candidates mismatch(const Evidence& evidence) {
  for (const Job& job : jobsOf(evidence)) {
    if (Candidates findings = differentCollectives(evidence, job); !findings.empty()) return findings;
  }
  return {};
}

}  // namespace ncclprobe::diagnosis::calls
