#include "diagnosis/rules/calls/waits.hpp"

#include <map>
#include <tuple>

namespace ncclprobe::diagnosis::calls {
namespace {

using Kind = Gate::Kind;

/// What one member has not finished. A head is a process's oldest such call, or in one group with it.
struct Pending {
  const Call* collective = nullptr;
  bool collective_is_head = false;
  std::map<std::tuple<Function, int, uint64_t>, bool> transfers;  ///< Whether each is a head.
};

class Builder {
 public:
  explicit Builder(const Job& job) : job_(job) { waits_.gates_of.resize(job.processes.size()); }

  Waits build() && {
    for (size_t process = 0; process < job_.processes.size(); ++process) findPending(process);
    for (size_t communicator = 0; communicator < job_.communicators.size(); ++communicator) {
      addCollective(communicator);
      addInit(communicator);
      addSplit(communicator);
    }
    for (const auto& [seat, call] : headTransfers_) addTransfer(seat, *call);
    return std::move(waits_);
  }

 private:
  /// A log shows no completion, but a call that a partner has not made is surely unfinished.
  [[nodiscard]] bool unfinished(const Call& call, Seat seat) const {
    if (job_.source != CallSource::CollLines) return call.outstanding();
    const Communicator& communicator = job_.communicators[seat.communicator];
    if (!isTransfer(call.function)) return call.sequence > communicator.least_issued;
    const Member* peer = communicator.member(call.peer);
    return peer != nullptr && peer->current &&
           call.sequence > peer->issued(opposite(call.function), job_.member(seat).membership->rank);
  }

  [[nodiscard]] bool mayWait(size_t process) const {
    const ProcessCalls& record = *job_.processes[process].record;
    return record.life != Life::Exited || record.exit.value_or(ExitStatus{.code = record.stalled ? 1 : 0}).code != 0;
  }

  void findPending(size_t process) {
    if (!mayWait(process)) return;
    const Call* oldest = nullptr;
    for (const Call& call : job_.processes[process].record->calls) {
      const auto seat = job_.processes[process].seatOf(call.communicator);
      if (!seat || !unfinished(call, *seat)) continue;
      if (oldest == nullptr) oldest = &call;
      // A log shows no groups, so its transfers may all be under way together.
      const bool grouped = job_.source == CallSource::CollLines
                               ? isTransfer(call.function) && isTransfer(oldest->function)
                               : call.group != 0 && call.group == oldest->group;
      const bool head = &call == oldest || grouped;
      Pending& pending = pending_[&job_.member(*seat)];
      if (isTransfer(call.function)) {
        pending.transfers.try_emplace({call.function, call.peer, call.sequence}, head);
        if (head) headTransfers_.emplace_back(*seat, &call);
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

  void addStranger(Gate& gate, int rank) {
    const std::optional<int> jobRank = job_.communicators[gate.communicator].jobRank(rank);
    const auto process = jobRank ? job_.by_rank.find(*jobRank) : job_.by_rank.end();
    if (process != job_.by_rank.end()) {
      gate.missing.push_back(process->second);
    } else if (job_.partial) {
      gate.unclear = true;
    } else if (jobRank) {
      gate.unrecorded.push_back(*jobRank);
    } else {
      ++gate.unnamed;
    }
  }

  /// The ranks of the gate's communicator of which there is no membership.
  void addStrangers(Gate& gate) {
    const Communicator& communicator = job_.communicators[gate.communicator];
    if (std::ssize(communicator.members) == communicator.size) return;
    lookupsLeft_ -= communicator.size;
    gate.unclear |= lookupsLeft_ < 0;
    for (int rank = 0; rank < communicator.size && lookupsLeft_ >= 0; ++rank) {
      if (communicator.member(rank) == nullptr) addStranger(gate, rank);
    }
  }

  void keep(Gate gate) {
    for (size_t process : gate.waiters) waits_.gates_of[process].push_back(waits_.gates.size());
    waits_.gates.push_back(std::move(gate));
  }

  /// Only the earliest collective counts: those who wait in a later one wait for its waiters.
  void addCollective(size_t number) {
    const std::vector<Member>& members = job_.communicators[number].members;
    Gate gate{.kind = Kind::Collective, .communicator = number};
    for (const Member& member : members) {
      const Pending& pending = pendingOf(member);
      if (!pending.collective_is_head) continue;
      // Where the records cannot be compared, the gate is unclear, and any call will do.
      const uint64_t sequence = member.current ? pending.collective->sequence : UINT64_MAX;
      if (gate.call != nullptr && sequence >= gate.sequence) continue;
      gate.call = pending.collective;
      gate.sequence = sequence;
    }
    if (gate.call == nullptr) return;
    const bool comparable = gate.sequence != UINT64_MAX;
    gate.sequence = gate.call->sequence;
    for (const Member& member : members) {
      const Pending& pending = pendingOf(member);
      const bool current = comparable && member.current;
      gate.unclear |= !current;
      if (pending.collective_is_head && pending.collective->sequence == gate.sequence) {
        gate.waiters.push_back(member.process);
      } else if (pending.collective_is_head) {
        waits_.gates_of[member.process].push_back(waits_.gates.size());
      } else if (current && member.membership->issued < gate.sequence) {
        gate.missing.push_back(member.process);
      } else if (current && pending.collective != nullptr && pending.collective->sequence <= gate.sequence) {
        gate.queued.push_back(member.process);
      }
    }
    addStrangers(gate);
    keep(std::move(gate));
  }

  void addInit(size_t number) {
    Gate gate{.kind = Kind::Init, .communicator = number};
    for (const Member& member : job_.communicators[number].members) {
      if (member.membership->creation == Creation::Entered && !member.membership->parent && mayWait(member.process))
        gate.waiters.push_back(member.process);
    }
    if (gate.waiters.empty()) return;
    addStrangers(gate);
    keep(std::move(gate));
  }

  /// A split is a collective of the parent. Those who have split it less often than a waiter have not come.
  void addSplit(size_t number) {
    Gate gate{.kind = Kind::Split, .communicator = number, .sequence = UINT64_MAX};
    std::vector<std::pair<size_t, uint64_t>> others;
    for (const Member& member : job_.communicators[number].members) {
      const auto [splits, inside] = splitsOf(member);
      if (inside && mayWait(member.process)) {
        gate.waiters.push_back(member.process);
        gate.sequence = std::min(gate.sequence, splits);
      } else {
        others.emplace_back(member.process, splits);
      }
    }
    if (gate.waiters.empty()) return;
    for (const auto& [process, splits] : others) {
      if (splits < gate.sequence) gate.missing.push_back(process);
    }
    addStrangers(gate);
    keep(std::move(gate));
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

  void addTransfer(Seat seat, const Call& call) {
    const Member& own = job_.member(seat);
    Gate gate{Kind::Transfer, seat.communicator, call.sequence, &call, {own.process}};
    if (const Member* peer = job_.communicators[seat.communicator].member(call.peer)) {
      findPartner(gate, own, *peer);
    } else {
      addStranger(gate, call.peer);
    }
    keep(std::move(gate));
  }

  /// Without numbers, the peer's oldest unfinished call in the other direction is the partner.
  void findPartner(Gate& gate, const Member& own, const Member& peer) const {
    const Function wanted = opposite(gate.call->function);
    const int rank = own.membership->rank;
    const auto& transfers = pendingOf(peer).transfers;
    const auto oldest = transfers.lower_bound({wanted, rank, 0});
    const bool any =
        oldest != transfers.end() && std::get<0>(oldest->first) == wanted && std::get<1>(oldest->first) == rank;
    const bool numbered = gate.sequence > 0 && !(any && std::get<2>(oldest->first) == 0);
    const auto partner = numbered ? transfers.find({wanted, rank, gate.sequence}) : any ? oldest : transfers.end();
    if (partner != transfers.end()) {
      if (!partner->second) gate.queued.push_back(peer.process);
    } else if (!peer.membership->to_end) {
      gate.unclear = true;
    } else if (!numbered || peer.issued(wanted, rank) < gate.sequence) {
      gate.missing.push_back(peer.process);
    }
  }

  const Job& job_;
  Waits waits_;
  std::unordered_map<const Member*, Pending> pending_;
  const Pending nothing_;
  std::vector<std::pair<Seat, const Call*>> headTransfers_;
  int64_t lookupsLeft_ = 1 << 22;  ///< Each rank may be alone in a large communicator of its own.
};

}  // namespace

Waits waitsOf(const Job& job) { return Builder(job).build(); }

}  // namespace ncclprobe::diagnosis::calls
