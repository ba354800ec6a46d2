// Who waits for whom in a running job.
#include <fmt/core.h>

#include <set>

#include "diagnosis/detectors/live/sampled_job.hpp"

namespace ncclprobe::diagnosis::live {
namespace {

bool hasCounts(const SampledJob& job, const Member& member) {
  return !member.own->starting && job[member.process].state != ProcessState::Silent;
}

/// A rank that has launched more collectives than another waits for it.
void addCountWait(const SampledJob& job, const Communicator& communicator, std::vector<Wait>& waits) {
  uint64_t least = UINT64_MAX;
  for (const auto& [rank, member] : communicator.members) {
    if (hasCounts(job, member)) least = std::min(least, member.own->allLaunched());
  }
  Wait wait{.call = fmt::format("collective {}{}", least + 1, job.within(communicator))};
  std::string arguments;
  for (const auto& [rank, member] : communicator.members) {
    if (!hasCounts(job, member)) continue;
    if (member.own->allLaunched() == least) wait.awaited.push_back(member.process);
    if (member.own->allLaunched() == least || !job.isStill(member.process)) continue;
    wait.waiters.push_back(member.process);
    const auto call = std::ranges::find(member.own->calls, least + 1, &Call::sequence);
    if (call != member.own->calls.end()) arguments = " [" + describe(*call) + "]";
  }
  if (wait.waiters.empty()) return;
  wait.call += arguments;
  wait.text =
      fmt::format("{} in {} for {}", job.withVerb(wait.waiters, "waits", "wait"), wait.call, job.nameOf(wait.awaited));
  waits.push_back(std::move(wait));
}

/// An open receive alone means little, because it is posted before the kernel needs it, or has even begun.
class ReceiveFilter {
 public:
  explicit ReceiveFilter(const std::vector<Connection>& connections) {
    for (const Connection& connection : connections) {
      if (connection.send != nullptr && connection.sender != nullptr && !isTransfer(connection.send->function))
        sends_.emplace(std::pair(connection.sender->own->node, connection.send->number), connection.send);
    }
  }

  [[nodiscard]] bool isNeeded(const NetworkOperation& receive, const Member& receiver) const {
    if (receive.received >= receive.steps || receive.done < receive.received) return false;
    if (isTransfer(receive.function)) return true;
    const auto [first, last] = sends_.equal_range({receiver.own->node, receive.number});
    return std::none_of(first, last, [&](const auto& entry) {
      const NetworkOperation& send = *entry.second;
      if (send.ready || send.channel != receive.channel) return false;
      // A ring's host can send what it has received, and a tree gets back only what it has sent upwards.
      if (send.begins_call) return send.transmitted == 0 || send.transmitted < receive.received;
      return receive.follows_send && send.receiver == receive.sender && send.transmitted <= receive.received;
    });
  }

 private:
  std::multimap<std::pair<int, uint64_t>, const NetworkOperation*> sends_;  ///< By their host and their call.
};

void addNetworkWaits(const SampledJob& job, const Communicator& communicator, std::vector<Wait>& waits) {
  const std::vector<Connection> connections = connectionsOf(job, communicator);
  const ReceiveFilter filter(connections);
  std::set<std::pair<const Member*, const Member*>> known;
  const auto add = [&](const Member* waiter, const Member* awaited, const NetworkOperation& own, bool hasPartner) {
    if (!known.emplace(waiter, awaited).second) return;
    Wait wait{{waiter->process}};
    if (awaited != nullptr) wait.awaited = {awaited->process};
    const std::string other = awaited != nullptr ? job.nameOf(wait.awaited) : "a rank that was not read";
    const std::string ownName = job.nameOf(wait.waiters);
    wait.text = fmt::format("{} waits {} {}, in its {}{}", ownName, own.send ? "to send to" : "for data from", other,
                            name(own.function), job.within(communicator));
    if (!hasPartner) {
      wait.call = !isTransfer(own.function) ? fmt::format("the {} that {} waits in", name(own.function), ownName)
                                            : fmt::format("its {} {}", own.send ? "receive from" : "send to", ownName);
    }
    waits.push_back(std::move(wait));
  };
  for (const auto& [send, receive, sender, receiver] : connections) {
    if (receive != nullptr && receiver != nullptr && filter.isNeeded(*receive, *receiver))
      add(receiver, sender, *receive, send != nullptr);
    // A send is held up only if its data is there and the other end has no room for it.
    const bool hasData = send != nullptr && (send->ready || send->transmitted > send->done);
    if (hasData && sender != nullptr && (receive == nullptr || receive->posted <= receive->received))
      add(sender, receiver, *send, receive != nullptr);
  }
}

}  // namespace

std::vector<Connection> connectionsOf(const SampledJob& job, const Communicator& communicator) {
  const auto readMember = [&](int rank) {
    const Member* member = communicator.member(rank);
    return member != nullptr && job[member->process].memory_read ? member : nullptr;
  };
  std::map<std::array<int, 4>, Connection> ends;
  for (const auto& [rank, member] : communicator.members) {
    if (!job.isStill(member.process)) continue;
    for (const NetworkOperation& one : member.own->operations) {
      Connection& connection = ends[{one.sender, one.receiver, one.channel, one.connection}];
      (one.send ? connection.send : connection.receive) = &one;
      connection.sender = readMember(one.sender);
      connection.receiver = readMember(one.receiver);
    }
  }
  std::vector<Connection> connections;
  connections.reserve(ends.size());
  for (const auto& [key, connection] : ends) connections.push_back(connection);
  return connections;
}

std::vector<Wait> waitsIn(const SampledJob& job) {
  std::vector<Wait> waits;
  for (const Communicator& communicator : job.communicators) addCountWait(job, communicator, waits);
  for (const Communicator& communicator : job.communicators) addNetworkWaits(job, communicator, waits);
  return waits;
}

}  // namespace ncclprobe::diagnosis::live
