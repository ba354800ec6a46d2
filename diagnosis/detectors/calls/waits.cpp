#include "diagnosis/detectors/calls/waits.hpp"

#include <map>
#include <tuple>

namespace ncclprobe::diagnosis::calls {
namespace {

using Kind = SyncPoint::Kind;

/// The calls that one member has not finished. A head is its process's oldest unfinished call, or one in the same
/// group as that.
struct Pending {
  const Call* collective = nullptr;
  bool collective_is_head = false;
  std::map<std::tuple<Function, int, uint64_t>, bool> transfers;  ///< Whether each is a head.
};

class Builder {
 public:
  explicit Builder(const Job& job) : job_(job) { waits_.points_of.resize(job.processes.size()); }

  Waits build() && {
    for (size_t process = 0; process < job_.processes.size(); ++process) findPending(process);
    for (size_t communicator = 0; communicator < job_.communicators.size(); ++communicator) {
      addCollective(communicator);
      addInit(communicator);
      addSplit(communicator);
    }
    for (const auto& [index, call] : headTransfers_) addTransfer(index, *call);
    return std::move(waits_);
  }

 private:
  /// A log shows no completion, but a call that a partner has not made is surely unfinished.
  [[nodiscard]] bool unfinished(const Call& call, MemberIndex index) const {
    if (job_.source != CallSource::CollLines) return call.outstanding();
    const Communicator& communicator = job_.communicators[index.communicator];
    if (!isTransfer(call.function)) return call.sequence > communicator.least_issued;
    const Member* peer = communicator.member(call.peer);
    return peer != nullptr && peer->current &&
           call.sequence > peer->issued(opposite(call.function), job_.member(index).membership->rank);
  }

  [[nodiscard]] bool mayWait(size_t process) const {
    const ProcessCalls& record = *job_.processes[process].record;
    return record.life != Life::Exited || record.exit.value_or(ExitStatus{.code = record.stalled ? 1 : 0}).code != 0;
  }

  void findPending(size_t process) {
    if (!mayWait(process)) return;
    const Call* oldest = nullptr;
    for (const Call& call : job_.processes[process].record->calls) {
      const auto index = job_.processes[process].memberIndexOf(call.communicator);
      if (!index || !unfinished(call, *index)) continue;
      if (oldest == nullptr) oldest = &call;
      // A log shows no groups, so its transfers may all be under way together.
      const bool grouped = job_.source == CallSource::CollLines
                               ? isTransfer(call.function) && isTransfer(oldest->function)
                               : call.group != 0 && call.group == oldest->group;
      const bool head = &call == oldest || grouped;
      Pending& pending = pending_[&job_.member(*index)];
      if (isTransfer(call.function)) {
        pending.transfers.try_emplace({call.function, call.peer, call.sequence}, head);
        if (head) headTransfers_.emplace_back(*index, &call);
      } else if (pending.collective == nullptr) {
        pending.collective = &call;
        pending.collective_is_head = head;
      }
    }
  }

  [[nodiscard]] const Pending& pendingOf(const Member& member) const {
    const auto found = pending_.find(&member);
    return found == pending_.end() ? nothing_ : found->second;
  }

  void addStranger(SyncPoint& point, int rank) {
    const std::optional<int> jobRank = job_.communicators[point.communicator].jobRank(rank);
    const auto process = jobRank ? job_.by_rank.find(*jobRank) : job_.by_rank.end();
    if (process != job_.by_rank.end()) {
      point.missing.push_back(process->second);
    } else if (job_.partial) {
      point.unclear = true;
    } else if (jobRank) {
      point.unrecorded.push_back(*jobRank);
    } else {
      ++point.unnamed;
    }
  }

  /// Adds the ranks of the sync point's communicator whose records do not show that communicator.
  void addStrangers(SyncPoint& point) {
    const Communicator& communicator = job_.communicators[point.communicator];
    if (std::ssize(communicator.members) == communicator.size) return;
    lookupsLeft_ -= communicator.size;
    point.unclear |= lookupsLeft_ < 0;
    for (int rank = 0; rank < communicator.size && lookupsLeft_ >= 0; ++rank) {
      if (communicator.member(rank) == nullptr) addStranger(point, rank);
    }
  }

  void keep(SyncPoint point) {
    for (size_t process : point.waiters) waits_.points_of[process].push_back(waits_.points.size());
    waits_.points.push_back(std::move(point));
  }

  /// Only the earliest collective counts: those who wait in a later one wait for its waiters.
  void addCollective(size_t number) {
    const std::vector<Member>& members = job_.communicators[number].members;
    SyncPoint point{.kind = Kind::Collective, .communicator = number};
    for (const Member& member : members) {
      const Pending& pending = pendingOf(member);
      if (!pending.collective_is_head) continue;
      // Where the records cannot be compared, the sync point is unclear, and any call will do.
      const uint64_t sequence = member.current ? pending.collective->sequence : UINT64_MAX;
      if (point.call != nullptr && sequence >= point.sequence) continue;
      point.call = pending.collective;
      point.sequence = sequence;
    }
    if (point.call == nullptr) return;
    const bool comparable = point.sequence != UINT64_MAX;
    point.sequence = point.call->sequence;
    for (const Member& member : members) {
      const Pending& pending = pendingOf(member);
      const bool current = comparable && member.current;
      point.unclear |= !current;
      if (pending.collective_is_head && pending.collective->sequence == point.sequence) {
        point.waiters.push_back(member.process);
      } else if (pending.collective_is_head) {
        waits_.points_of[member.process].push_back(waits_.points.size());
      } else if (current && member.membership->issued < point.sequence) {
        point.missing.push_back(member.process);
      } else if (current && pending.collective != nullptr && pending.collective->sequence <= point.sequence) {
        point.queued.push_back(member.process);
      }
    }
    addStrangers(point);
    keep(std::move(point));
  }

  void addInit(size_t number) {
    SyncPoint point{.kind = Kind::Init, .communicator = number};
    for (const Member& member : job_.communicators[number].members) {
      if (member.membership->creation == Creation::Entered && !member.membership->parent && mayWait(member.process))
        point.waiters.push_back(member.process);
    }
    if (point.waiters.empty()) return;
    addStrangers(point);
    keep(std::move(point));
  }

  /// A split is a collective of the parent. Those who have split it less often than a waiter have not come.
  void addSplit(size_t number) {
    SyncPoint point{.kind = Kind::Split, .communicator = number, .sequence = UINT64_MAX};
    std::vector<std::pair<size_t, uint64_t>> others;
    for (const Member& member : job_.communicators[number].members) {
      const auto [splits, inside] = splitsOf(member);
      if (inside && mayWait(member.process)) {
        point.waiters.push_back(member.process);
        point.sequence = std::min(point.sequence, splits);
      } else {
        others.emplace_back(member.process, splits);
      }
    }
    if (point.waiters.empty()) return;
    for (const auto& [process, splits] : others) {
      if (splits < point.sequence) point.missing.push_back(process);
    }
    addStrangers(point);
    keep(std::move(point));
  }

  /// How often it has called split, and whether the last call has not returned.
  [[nodiscard]] std::pair<uint64_t, bool> splitsOf(const Member& member) const {
    const std::vector<Membership>& all = job_.processes[member.process].record->memberships;
    std::pair<uint64_t, bool> splits{0, false};
    for (const Membership& child : all) {
      if (child.parent == static_cast<size_t>(member.membership - all.data()))
        splits = {splits.first + 1, child.creation == Creation::Entered};
    }
    return splits;
  }

  void addTransfer(MemberIndex index, const Call& call) {
    const Member& own = job_.member(index);
    SyncPoint point{Kind::Transfer, index.communicator, call.sequence, &call, {own.process}};
    if (const Member* peer = job_.communicators[index.communicator].member(call.peer)) {
      findPartner(point, own, *peer);
    } else {
      addStranger(point, call.peer);
    }
    keep(std::move(point));
  }

  /// Without numbers, the peer's oldest unfinished call in the other direction is the partner.
  void findPartner(SyncPoint& point, const Member& own, const Member& peer) const {
    const Function wanted = opposite(point.call->function);
    const int rank = own.membership->rank;
    const auto& transfers = pendingOf(peer).transfers;
    const auto oldest = transfers.lower_bound({wanted, rank, 0});
    const bool any =
        oldest != transfers.end() && std::get<0>(oldest->first) == wanted && std::get<1>(oldest->first) == rank;
    const bool numbered = point.sequence > 0 && !(any && std::get<2>(oldest->first) == 0);
    const auto partner = numbered ? transfers.find({wanted, rank, point.sequence}) : any ? oldest : transfers.end();
    if (partner != transfers.end()) {
      if (!partner->second) point.queued.push_back(peer.process);
    } else if (!peer.membership->to_end) {
      point.unclear = true;
    } else if (!numbered || peer.issued(wanted, rank) < point.sequence) {
      point.missing.push_back(peer.process);
    }
  }

  const Job& job_;
  Waits waits_;
  std::unordered_map<const Member*, Pending> pending_;
  const Pending nothing_;
  std::vector<std::pair<MemberIndex, const Call*>> headTransfers_;
  int64_t lookupsLeft_ = 1 << 22;  ///< Each rank may be alone in a large communicator of its own.
};

}  // namespace

Waits waitsOf(const Job& job) { return Builder(job).build(); }

}  // namespace ncclprobe::diagnosis::calls
