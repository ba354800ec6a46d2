#include "repro/stages/p2p/link_test.hpp"

#include <algorithm>

#include "diagnosis/failure.hpp"

namespace ncclprobe::repro {
namespace {

constexpr int kExportTries = 2;

bool diedOrFroze(const BatchResult& answer) { return answer.incident && diagnosis::workerStopped(*answer.incident); }

/// Whether the worker failed for a reason that has nothing to do with its peer, such as a lack of memory.
bool failedOnItsOwn(const BatchResult& answer) {
  if (answer.replies.empty()) return false;
  const std::optional<WorkError>& error = answer.replies.begin()->second.error;
  return (error && error->kind != ErrorKind::Cuda) ||
         knowledge::shows(answer.incident.value().groups.front().signs, {"out-of-memory", "device-busy"});
}

}  // namespace

LinkTest::LinkTest(const Evidence& evidence, CopyWorkers& workers)
    : evidence_(evidence), workers_(workers), topology_(evidence), bytes_(evidence.plan.value().peer_bytes) {
  for (const std::vector<int>& ranks : ranksByHost(evidence.ranks))
    schedules_.emplace(findRank(evidence.ranks, ranks.front())->host, ranks);
}

void LinkTest::run() {
  std::vector<int> ranks;
  for (const RankFacts& rank : evidence_.ranks) ranks.push_back(rank.rank);
  exportMemory(ranks);
  judgeHostCopies();
  runRounds();
  measureSlowLinksAlone();

  CopyWorkers::Requests closes;
  for (const auto& [rank, reply] : exports_) closes[rank] = {.task = Task::PeerClose};
  replaceFailed(workers_.ask(closes));
}

std::vector<LinkResult> LinkTest::links() const {
  std::vector<LinkResult> links;
  for (const auto& [host, schedule] : schedules_) {
    for (const auto& [link, result] : schedule.results()) links.push_back(result);
  }
  std::ranges::sort(links, {}, &LinkResult::link);
  return links;
}

std::vector<HostCopy> LinkTest::hostCopies() const {
  std::vector<HostCopy> copies;
  copies.reserve(hostCopies_.size());
  for (const auto& [rank, copy] : hostCopies_) copies.push_back(copy);
  return copies;
}

void LinkTest::exportMemory(std::vector<int> ranks) {
  for (int tries = 0; tries < kExportTries && !ranks.empty(); ++tries) {
    CopyWorkers::Requests requests;
    for (int rank : ranks) requests[rank] = {.task = Task::PeerExport, .peer_bytes = bytes_};
    const Answers answers = workers_.ask(requests);
    for (const auto& [rank, answer] : answers) {
      if (!answer.incident) exports_[rank] = answer.replies.at(rank);
    }
    // A death may have come from outside. Any other failure would only come again.
    ranks = replaceFailed(answers);
    std::erase_if(ranks, [&](int rank) { return !diedOrFroze(answers.at(rank)); });
  }
}

std::vector<int> LinkTest::replaceFailed(Answers answers, const std::set<int>& bystanders) {
  std::erase_if(answers, [](const auto& entry) { return !entry.second.incident; });
  if (answers.empty()) return {};
  for (const auto& [rank, answer] : answers) exports_.erase(rank);
  for (int rank : bystanders) answers.erase(rank);
  return workers_.replace(answers, bystanders);
}

/// The GPUs have all copied at once, and may have shared a switch's uplink. So each slow one is measured again, alone.
void LinkTest::judgeHostCopies() {
  const auto take = [&](int rank, const Reply& reply) -> HostCopy& {
    return hostCopies_[rank] = {.rank = rank,
                                .to_host_gbps = gbps(reply.to_host_seconds),
                                .from_host_gbps = gbps(reply.from_host_seconds),
                                .rated_gbps = topology_.ratedPcieGbps(rank)};
  };
  for (const auto& [rank, reply] : exports_) take(rank, reply);
  const CopySpeed speed(evidence_, {}, hostCopies());
  std::map<std::string, size_t> nextRound;
  std::map<size_t, CopyWorkers::Requests> rounds;
  for (const HostCopy& copy : hostCopies()) {
    if (!speed.slowBeside(copy)) continue;
    rounds[nextRound[findRank(evidence_.ranks, copy.rank)->host]++][copy.rank] = {.task = Task::HostCopy};
    hostCopies_.erase(copy.rank);
  }
  for (const auto& [number, requests] : rounds) {
    const Answers answers = workers_.ask(requests);
    for (const auto& [rank, answer] : answers) {
      if (answer.incident) continue;
      HostCopy& copy = take(rank, answer.replies.at(rank));
      copy.note = speed.slowBeside(copy).value_or("");
      copy.slow = !copy.note.empty();
    }
    exportMemory(replaceFailed(answers));
  }
}

void LinkTest::runRounds() {
  while (true) {
    std::vector<Link> links;
    for (auto& [host, schedule] : schedules_)
      std::ranges::copy(schedule.nextRound([&](int rank) { return exports_.contains(rank); }),
                        std::back_inserter(links));
    if (links.empty()) return;
    runRound(links);
  }
}

void LinkTest::runRound(const std::vector<Link>& links) {
  const uint64_t seed = workers_.nextSeed();
  CopyWorkers::Requests copies;
  for (const auto& [initiator, owner] : links) {
    copies[initiator] = {.task = Task::PeerCopy,
                         .peer = owner,
                         .peer_pci = findRank(evidence_.ranks, owner)->identity.pci,
                         .seed = seed,
                         .handle = exports_.at(owner).handle};
  }
  Answers answers = workers_.ask(copies);
  // The owner is asked even after a failure. Only its answer shows that its memory was there throughout the copy.
  CopyWorkers::Requests checks;
  for (const auto& [initiator, owner] : links) {
    const BatchResult& copy = answers.at(initiator);
    if (copy.incident || copy.replies.at(initiator).access != PeerAccess::Unsupported)
      checks[owner] = {.task = Task::PeerCheck, .peer = initiator, .seed = seed};
  }
  answers.merge(workers_.ask(checks));

  std::set<int> bystanders;
  for (const Link& link : links) {
    LinkSchedule& schedule = schedules_.at(findRank(evidence_.ranks, link[0])->host);
    std::vector<int> stopped;
    std::ranges::copy_if(link, std::back_inserter(stopped),
                         [&](int rank) { return answers.contains(rank) && diedOrFroze(answers.at(rank)); });
    if (stopped.empty()) {
      schedule.record(resultOf(link, answers.at(link[0]), checks.contains(link[1]) ? &answers.at(link[1]) : nullptr));
      continue;
    }
    schedule.recordLoss(link, stopped, describe(answers.at(stopped.front()).incident.value().groups.front()));
    for (int rank : link) {
      if (answers.at(rank).incident && !diedOrFroze(answers.at(rank))) bystanders.insert(rank);
    }
  }
  exportMemory(replaceFailed(std::move(answers), bystanders));
}

LinkResult LinkTest::resultOf(const Link& link, const BatchResult& copy, const BatchResult* check) const {
  const auto& [initiator, owner] = link;
  LinkResult result{.link = link,
                    .staged_gbps = gbps(exports_.at(initiator).to_host_seconds + exports_.at(owner).from_host_seconds),
                    .rated_gbps = topology_.ratedGbps(initiator, owner)};
  for (const BatchResult* answer : {&copy, check}) {
    if (answer->incident) {
      if (!failedOnItsOwn(*answer)) result.outcome = answer->incident->outcome;
      result.note = describe(answer->incident->groups.front());
      return result;
    }
    const Reply& reply = answer->replies.begin()->second;
    result.access = reply.access;
    result.note = reply.note;
    if (reply.access != PeerAccess::Mapped) return result;
    for (const CopyResult& one : reply.copies) {
      if (one.mismatch) result.wrong.push_back(one);
      if (one.bytes == bytes_ && one.seconds > 0) result.gbps[name(one.method)] = gbps(one.seconds);
    }
  }
  result.outcome = result.wrong.empty() ? Outcome::Pass : Outcome::Corrupt;
  if (const auto beside = speed_ ? speed_->slowBeside(result) : std::nullopt) {
    result.outcome = Outcome::Slow;
    result.note = *beside;
  }
  return result;
}

/// Pairs that ran at the same time may have shared a switch, so a link is slow only if it is so by itself.
void LinkTest::measureSlowLinksAlone() {
  const CopySpeed& speed = speed_.emplace(evidence_, links(), std::vector<HostCopy>{});
  for (auto& [host, schedule] : schedules_) {
    std::vector<Link> slow;
    for (const auto& [link, result] : schedule.results()) {
      if (speed.slowBeside(result)) slow.push_back(link);
    }
    schedule.measureAlone(slow);
  }
  runRounds();
}

double LinkTest::gbps(double seconds) const { return seconds > 0 ? static_cast<double>(bytes_) / seconds / 1e9 : 0; }

}  // namespace ncclprobe::repro
