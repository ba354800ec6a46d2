#include "repro/stages/probe_run.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "repro/stages/subset_settings.hpp"

namespace ncclprobe::repro {
namespace {

constexpr size_t kKeepAllLogsUpTo = 8;
constexpr size_t kLogsPerCulpritGroup = 4;
constexpr size_t kMostLogs = 24;
constexpr size_t kMostStackGroups = 48;

std::vector<WorkerId> idsOf(const RankWorkers& workers) {
  std::vector<WorkerId> ids;
  for (const auto& [rank, worker] : workers) ids.push_back(worker);
  return ids;
}

std::set<int> ranksWithFullLogs(const RankWorkers& workers, const Incident& incident) {
  std::set<int> kept;
  for (const RankGroup& group : incident.groups) {
    const bool bystanders = group.role == Role::Waiting || group.role == Role::Finished || group.role == Role::LostPeer;
    const size_t count = workers.size() <= kKeepAllLogsUpTo ? SIZE_MAX : bystanders ? 1 : kLogsPerCulpritGroup;
    for (size_t i = 0; i < std::min(count, group.ranks.size()) && kept.size() < kMostLogs; ++i)
      kept.insert(group.ranks[i]);
  }
  return kept;
}

bool sameStacks(const ProcessDump& first, const ProcessDump& second) {
  return std::ranges::equal(first.threads, second.threads, [](const ThreadDump& one, const ThreadDump& other) {
    return one.frames == other.frames &&
           (one.state == other.state || (one.state + other.state == "RS") || (one.state + other.state == "SR"));
  });
}

void addStack(std::vector<StackGroup>& groups, Stage stage, int rank, ProcessDump process, bool mustKeep) {
  const auto alike = std::ranges::find_if(
      groups, [&](const StackGroup& group) { return group.stage == stage && sameStacks(group.process, process); });
  if (alike != groups.end()) {
    alike->ranks.push_back(rank);
  } else if (mustKeep || groups.size() < kMostStackGroups) {
    groups.push_back({stage, {rank}, std::move(process)});
  }
}

/// Adds `other` to an incident of the same kind.
void absorb(Incident& incident, const Incident& other) {
  for (const RankGroup& group : other.groups) {
    const auto alike = std::ranges::find(incident.groups, group.role, &RankGroup::role);
    if (alike == incident.groups.end()) {
      incident.groups.push_back(group);
      continue;
    }
    for (int rank : group.ranks) {
      const auto place = std::ranges::lower_bound(alike->ranks, rank);
      if (place == alike->ranks.end() || *place != rank) alike->ranks.insert(place, rank);
    }
  }
  std::ranges::stable_sort(incident.groups, {}, &RankGroup::role);
}

}  // namespace

ProbeRun::ProbeRun(WorkerPool& pool, Evidence& evidence, std::function<Settings(int)> rankSettings)
    : pool_(pool), evidence_(evidence), plan_(evidence.plan.value()), rankSettings_(std::move(rankSettings)) {}

std::vector<int> ProbeRun::allRanks() const {
  std::vector<int> ranks;
  for (const RankFacts& rank : evidence_.ranks) ranks.push_back(rank.rank);
  return ranks;
}

std::vector<int> ProbeRun::firstRankOfEachHost() const {
  std::vector<int> ranks;
  for (const std::vector<int>& host : ranksByHost(evidence_.ranks)) ranks.push_back(host.front());
  return ranks;
}

RankWorkers ProbeRun::start(const std::vector<int>& ranks, const Change& change) {
  return startWith(settingsFor(ranks, change));
}

std::map<int, Settings> ProbeRun::settingsFor(const std::vector<int>& ranks, const Change& change) const {
  Change whole = change;
  whole.settings.merge(subsetSettings(evidence_, ranks));
  return settingsWith(ranks, whole);
}

std::map<int, Settings> ProbeRun::settingsWith(const std::vector<int>& ranks, const Change& change) const {
  // A log line for every call would show in the times of a run that is meant to be measured.
  const std::string subsystems =
      std::string("INIT,ENV,GRAPH,P2P,SHM,NET,NVLS,ALLOC") + (plan_.workload.iterations == 1 ? ",COLL,TUNING" : "");
  std::map<int, Settings> byRank;
  for (int rank : ranks) {
    Settings settings = rankSettings_(rank);
    settings["NCCL_DEBUG_SUBSYS"] = subsystems;
    settings["NCCL_TOPO_DUMP_FILE_RANK"] = std::to_string(byRank.size());
    for (const auto& [key, value] : change.settingsOn(facts(rank).host)) settings[key] = value;
    byRank[rank] = std::move(settings);
  }
  return byRank;
}

RankWorkers ProbeRun::startWith(const std::map<int, Settings>& settings) {
  RankWorkers workers;
  for (const auto& [rank, own] : settings) workers[rank] = pool_.start(rank, own);
  return workers;
}

WorkerId ProbeRun::startSpare(int rank) {
  const WorkerId spare = pool_.start(rank, rankSettings_(rank), /*spare=*/true);
  pool_.submit(spare, {.task = Task::StandBy, .local_rank = facts(rank).local_rank});
  return spare;
}

Request ProbeRun::identifyRequest(int rank, const Change& change) const {
  return {.task = Task::Identify, .local_rank = facts(rank).local_rank, .nccl_lib = change.nccl_lib.value_or("")};
}

std::vector<BatchResult> ProbeRun::askEach(const RankWorkers& workers, const std::function<Request(int)>& request,
                                           Stage stage) {
  std::vector<Batch> batches;
  for (const auto& [rank, worker] : workers) batches.push_back({{worker, request(rank)}});
  return pool_.perform(batches, stage, pool_.deadlines());
}

void ProbeRun::openGpus(RankWorkers& workers, Stage stage) {
  const auto open = [](int) { return Request{.task = Task::Open}; };
  dropFailed(workers, askEach(workers, open, stage));
}

RankWorkers ProbeRun::openWorkers(const std::vector<int>& ranks, Stage stage) {
  RankWorkers workers = startWith(settingsWith(ranks, {}));
  const auto identify = [&](int rank) { return identifyRequest(rank, {}); };
  dropFailed(workers, askEach(workers, identify, stage));
  openGpus(workers, stage);
  return workers;
}

std::vector<int> ProbeRun::dropFailed(RankWorkers& workers, const std::vector<BatchResult>& results) {
  std::vector<int> ranks = recordIncidents(workers, results);
  RankWorkers failed;
  for (int rank : ranks) failed.insert(workers.extract(rank));
  stop(failed);
  return ranks;
}

void ProbeRun::kill(const RankWorkers& workers) { pool_.kill(idsOf(workers)); }

void ProbeRun::stop(const RankWorkers& workers) {
  for (int rank : pool_.stop(idsOf(workers))) evidence_.unkillable_ranks.push_back(rank);
}

std::map<int, WorkerDump> ProbeRun::dump(const RankWorkers& workers, const Incident& incident,
                                         const std::string& folder, bool withRas) {
  const std::set<int> fullLogs = ranksWithFullLogs(workers, incident);
  const std::vector<int> waiting = incident.ranksIn(Role::Waiting);
  const bool askRas = withRas && incident.outcome == Outcome::Hang && usesNccl(incident.stage) && !waiting.empty();
  std::set<std::string> hostsDrawn;
  std::map<WorkerId, DumpRequest> wanted;
  for (const auto& [rank, worker] : workers) {
    const bool log = fullLogs.contains(rank);
    wanted[worker] = {.stacks = incident.outcome == Outcome::Hang,
                      .log = log,
                      .topology = log && hostsDrawn.insert(facts(rank).host).second,
                      .ras = askRas && rank == waiting.front()};
  }
  return save(wanted, incident.stage, folder);
}

std::map<int, WorkerDump> ProbeRun::sample(const RankWorkers& workers, const std::string& folder) {
  std::map<WorkerId, DumpRequest> wanted;
  for (const auto& [rank, worker] : workers) wanted[worker] = {};
  if (!folder.empty()) wanted[workers.begin()->second] = {.log = true, .topology = true};
  return save(wanted, Stage::Collective, folder);
}

std::map<int, WorkerDump> ProbeRun::save(const std::map<WorkerId, DumpRequest>& wanted, Stage stage,
                                         const std::string& folder) {
  std::map<int, WorkerDump> gathered = pool_.gather(wanted);
  const auto attach = [&](const std::string& file, std::string& content) {
    if (!content.empty()) evidence_.attachments.push_back({folder + "/" + file, std::move(content)});
  };
  for (auto& [rank, parts] : gathered) {
    if (parts.process) addStack(evidence_.stacks, stage, rank, std::move(*parts.process), !parts.log.empty());
    attach(fmt::format("rank-{}.log", rank), parts.log);
    attach(fmt::format("rank-{}.topology.xml", rank), parts.topology);
    attach("ras.txt", parts.ras);
  }
  return gathered;
}

std::vector<int> ProbeRun::recordIncidents(const RankWorkers& workers, const std::vector<BatchResult>& results) {
  std::vector<Incident>& incidents = evidence_.incidents;
  std::optional<Incident> all;
  bool firstOfStage = false;
  RankWorkers involved;
  for (const BatchResult& result : results) {
    if (!result.incident) continue;
    const Incident& incident = *result.incident;
    if (all) {
      absorb(*all, incident);
    } else {
      all = incident;
      firstOfStage = std::ranges::count(incidents, incident.stage, &Incident::stage) == 0;
    }
    const int rank = incident.groups.front().ranks.front();
    involved[rank] = workers.at(rank);
    const auto alike = std::ranges::find_if(incidents, [&](const Incident& known) {
      return known.stage == incident.stage && known.at.activity == incident.at.activity &&
             known.groups.front().role == incident.groups.front().role &&
             known.groups.front().signs == incident.groups.front().signs;
    });
    if (alike == incidents.end()) {
      incidents.push_back(incident);
    } else {
      absorb(*alike, incident);
    }
  }
  if (all && firstOfStage) dump(involved, *all, name(all->stage));
  std::vector<int> ranks;
  for (const auto& [rank, worker] : involved) ranks.push_back(rank);
  return ranks;
}

}  // namespace ncclprobe::repro
