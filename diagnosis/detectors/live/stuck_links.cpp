// Data that one end of a connection has sent, or holds ready, and that the other end waits for in vain.
#include <fmt/core.h>

#include <set>

#include "diagnosis/detectors/live/sampled_job.hpp"
#include "model/wording.hpp"

namespace ncclprobe::diagnosis::live {
namespace {

struct LinkEnd {
  std::optional<size_t> process;  ///< It is empty for a rank that was not read.
  Nic card;
  int node = -1;  ///< Where both ends have one host name, this is the process, which then stands for the host.

  [[nodiscard]] auto place() const { return std::tuple(card.host, node, card.device); }
};

struct StuckLink {
  std::array<LinkEnd, 2> ends;  ///< The sender comes first.
  std::string text;
};

/// Says what is wrong with the connection, or nothing.
std::string faultOf(const Connection& connection) {
  const NetworkOperation* send = connection.send;
  const NetworkOperation* receive = connection.receive;
  if (send == nullptr || connection.sender == nullptr || (receive != nullptr && receive->grouped)) return "";
  if (receive != nullptr && receive->posted > receive->received) {
    const uint64_t sent = send->base + send->transmitted;
    const uint64_t arrived = receive->base + receive->received;
    if (sent > arrived) return "data was sent and has not arrived";
    if (sent == arrived && send->ready) return "both ends are ready, and the network does not take the data";
  }
  // InfiniBand sends only into a posted receive. A transfer between two ranks may wait for others in its group.
  const bool unconfirmed = send->transmitted > send->done && connection.sender->own->network == "IB" &&
                           (receive != nullptr || !isTransfer(send->function));
  return unconfirmed ? "data was sent and has not been acknowledged" : "";
}

LinkEnd endOf(const SampledJob& job, const Member* member, const NetworkOperation* operation) {
  if (member == nullptr) return {};
  return {member->process, {job[member->process].host, operation == nullptr ? "" : operation->device}};
}

std::string describeEnd(const SampledJob& job, const LinkEnd& end) {
  if (!end.process) return "a rank that was not read";
  return fmt::format("{} ({})", job.nameOf({*end.process}),
                     end.card.device.empty() ? "on " + end.card.host : describeNic(end.card));
}

std::vector<StuckLink> findStuckLinks(const SampledJob& job) {
  std::vector<StuckLink> links;
  std::set<std::string> known;
  for (const Communicator& communicator : job.communicators) {
    for (const Connection& connection : connectionsOf(job, communicator)) {
      const std::string fault = faultOf(connection);
      if (fault.empty()) continue;
      StuckLink link{
          {endOf(job, connection.sender, connection.send), endOf(job, connection.receiver, connection.receive)}};
      for (LinkEnd& end : link.ends)
        end.node =
            link.ends[0].card.host == link.ends[1].card.host && end.process ? static_cast<int>(*end.process) : -1;
      link.text = fmt::format("from {} to {}", describeEnd(job, link.ends[0]), describeEnd(job, link.ends[1]));
      if (!known.insert(link.text).second) continue;
      link.text += ": " + fault;
      links.push_back(std::move(link));
    }
  }
  return links;
}

/// Finds the end that all links have, if they lead to several others. With `byCard` false, only its host counts.
std::optional<LinkEnd> sharedEnd(const std::vector<StuckLink>& links, bool byCard) {
  const auto key = [&](LinkEnd end) {
    if (!byCard) end.card.device.clear();
    return end.place();
  };
  for (const LinkEnd& end : links.front().ends) {
    std::set<decltype(key(end))> partners;
    const bool inAll = std::ranges::all_of(links, [&](const StuckLink& link) {
      const bool first = key(link.ends[0]) == key(end);
      if (const LinkEnd& partner = link.ends[first ? 1 : 0]; partner.process)
        partners.insert({partner.card.host, partner.node, ""});
      return first || key(link.ends[1]) == key(end);
    });
    if (inAll && end.process && partners.size() > 1 && (!byCard || !end.card.device.empty())) return end;
  }
  return std::nullopt;
}

struct PortNews {
  bool down = false;
  std::vector<std::string> lines;
};

/// NCCL can join several cards into one device, as in "mlx5_0+mlx5_1".
PortNews portNews(const SampledJob& job, const Nic& card) {
  PortNews news;
  const auto host = job.hosts.find(card.host);
  if (host == job.hosts.end()) return news;
  const std::vector<PortActivity>& before = host->second->first.ports;
  const std::vector<std::string> devices = split(card.device, '+');
  for (const PortActivity& port : host->second->last.value_or(host->second->first).ports) {
    if (std::ranges::count(devices, port.device) == 0) continue;
    const std::string who = describeNic({card.host, port.device});
    if (port.state != "ACTIVE" && !port.state.empty() &&
        std::ranges::count(before, port.device, &PortActivity::device) == 1) {
      news.down = true;
      news.lines.push_back(fmt::format("the port of {} is {}", who, port.state));
    }
    const auto earlier =
        std::ranges::find_if(before, [&](auto& one) { return one.device == port.device && one.port == port.port; });
    for (const auto& [counter, count] : port.errors) {
      if (earlier != before.end() && earlier->errors.contains(counter) && count > earlier->errors.at(counter))
        news.lines.push_back(fmt::format("the counter {} of {} rose by {} while the job was read", counter, who,
                                         count - earlier->errors.at(counter)));
    }
  }
  return news;
}

}  // namespace

std::optional<Candidate> stuckLinks(const SampledJob& job) {
  constexpr size_t kMostShown = 8;
  const std::vector<StuckLink> links = findStuckLinks(job);
  if (links.empty()) return std::nullopt;
  Candidate finding{.id = "link-stuck"_cause};
  std::optional<LinkEnd> card = sharedEnd(links, true);
  const bool shared = card.has_value();
  std::set<Nic> cards;
  std::vector<std::string> ports;
  for (const StuckLink& link : links) {
    if (finding.evidence.size() < kMostShown) finding.evidence.push_back(link.text);
    for (const LinkEnd& end : link.ends) {
      if (!cards.insert(end.card).second) continue;
      const PortNews news = portNews(job, end.card);
      if (ports.size() < kMostShown) ports.insert(ports.end(), news.lines.begin(), news.lines.end());
      if (news.down && !card) card = end;
    }
  }
  finding.evidence.insert(finding.evidence.begin(), ports.begin(), ports.end());

  const std::optional<LinkEnd> culprit = card ? card : sharedEnd(links, false);
  Processes blamed;
  for (const StuckLink& link : links) {
    const auto& [from, to] = link.ends;
    if (from.process && to.process && job.ranks[*from.process] >= 0 && job.ranks[*to.process] >= 0)
      finding.links.push_back({job.ranks[*from.process], job.ranks[*to.process]});
    for (const LinkEnd& end : link.ends) {
      if (end.process && (!culprit || (end.card.host == culprit->card.host && end.node == culprit->node)))
        blamed.push_back(*end.process);
    }
  }
  job.blame(finding, blamed);
  if (card) {
    finding.title =
        fmt::format("data is stuck at network card {}: {}", describeNic(card->card),
                    shared ? fmt::format("each of the {} stuck links uses it", links.size()) : "its port is down");
    for (const std::string& device : split(card->card.device, '+')) finding.nics.push_back({card->card.host, device});
  } else if (culprit) {
    finding.title = fmt::format("data is stuck on its way to or from {}: each of the {} stuck links ends there",
                                culprit->card.host, links.size());
  } else {
    finding.title = fmt::format("data is stuck on {} from {} to {}",
                                links.size() == 1 ? "the link" : counted(links.size(), "link") + ", such as the one",
                                describeEnd(job, links.front().ends[0]), describeEnd(job, links.front().ends[1]));
    finding.caveat = "either end may be at fault, or the network between them";
    finding.part_unknown = true;
  }
  if (culprit) finding.scope = Scope::Host;
  finding.settle = "ncclprobe --stages fabric    # tests the cards; start it on these hosts with the job's launcher";
  return finding;
}

}  // namespace ncclprobe::diagnosis::live
