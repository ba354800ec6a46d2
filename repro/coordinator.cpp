#include "repro/coordinator.hpp"

#include <fmt/core.h>

#include "repro/stages/probe.hpp"

namespace ncclprobe::repro {
namespace {

std::vector<StandIn> standInsFor(const Mission& mission, const std::vector<Member>& members) {
  std::vector<StandIn> standIns(members.size());
  if (!mission.stand_in) return standIns;
  std::map<std::string, int> ranksOnHost;
  for (const Member& member : members) ++ranksOnHost[member.host];
  std::map<std::string, int> seated;
  const auto size = static_cast<int>(members.size());
  for (int rank = 0; rank < size; ++rank) {
    const std::string& host = members[rank].host;
    standIns[rank] = mission.stand_in({rank, size, seated[host]++, ranksOnHost[host]});
  }
  return standIns;
}

std::vector<RankFacts> ranksUnderTest(const Plan& plan, const std::vector<Member>& members,
                                      const std::vector<StandIn>& standIns) {
  const auto size = static_cast<int>(members.size());
  if (!plan.ranks.empty() && plan.ranks.back() >= size) {
    throw Error(ErrorKind::Usage,
                fmt::format("--ranks: there is no rank {} in a launch of {}", plan.ranks.back(), size));
  }
  std::map<std::string, int> seated;
  std::vector<RankFacts> ranks;
  for (int rank = 0; rank < size; ++rank) {
    const std::string host = standIns[rank].host.value_or(members[rank].host);
    const RankFacts facts{rank, host, seated[host]++, members[rank].settings};
    if (plan.ranks.empty() || std::ranges::binary_search(plan.ranks, rank)) ranks.push_back(facts);
  }
  return ranks;
}

/// Returns false if the run was refused before it began.
bool conduct(const Mission& mission, Fleet& fleet, Observer& observer, Evidence& evidence) {
  std::vector<StandIn> standIns;
  std::optional<EarlyEnd> unmustered;
  std::string folder;
  try {
    try {
      const std::vector<Member> members = fleet.muster();
      standIns = standInsFor(mission, members);
      evidence.ranks = ranksUnderTest(mission.plan, members, standIns);
      if (mission.prepare) mission.prepare(evidence);
    } catch (const RunEnded& ended) {
      unmustered = ended.end();
    }
    folder = observer.begin(evidence);
  } catch (const Error& error) {
    observer.refused(error);
    return false;
  }
  evidence.early_end = unmustered;
  if (unmustered) return true;

  const auto onStatus = [&](Status status) { fleet.setFallback(exitCode(status), folder); };
  onStatus(Status::Untested);
  try {
    Workbench bench(fleet, evidence, [&](int rank) { return standIns[rank].settings; });
    runProbe(bench, observer, onStatus);
  } catch (const RunEnded& ended) {
    evidence.early_end = ended.end();
  } catch (const std::exception& error) {
    evidence.early_end = {Interruption::InternalError, error.what()};
  }
  return true;
}

}  // namespace

Instant testsEnd(const Mission& mission) {
  const double forReport = 2 + 0.0005 * mission.launch.size.value_or(1);
  return mission.started + Seconds(mission.plan.budget - std::min(forReport, mission.plan.budget / 4));
}

void coordinate(const Mission& mission, Post& post, Observer& observer) {
  Fleet fleet(post, deadlinesFor(mission.plan, post.world().size), testsEnd(mission),
              [&](const std::string& what, Seconds waited, Seconds limit) { observer.waiting(what, waited, limit); });
  Evidence evidence{.plan = mission.plan};
  const Status status = conduct(mission, fleet, observer, evidence) ? observer.finish(evidence) : Status::Untested;
  fleet.dismiss(exitCode(status), !evidence.early_end || evidence.early_end->reason != Interruption::ContactLost);
}

}  // namespace ncclprobe::repro
