#include "repro/stages/trial_runner.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "diagnosis/fabric_faults.hpp"
#include "evidence/trial_logs.hpp"
#include "repro/replay/schedule.hpp"
#include "repro/stages/subset_settings.hpp"
#include "repro/stages/worker_room.hpp"

namespace ncclprobe::repro {
namespace {

/// Each row's time is the mean over the ranks, as in nccl-tests.
std::vector<Measurement> averageRows(const std::map<int, Reply>& replies) {
  std::vector<Measurement> rows = replies.empty() ? std::vector<Measurement>{} : replies.begin()->second.measurements;
  for (const auto& [rank, reply] : replies) rows.resize(std::min(rows.size(), reply.measurements.size()));
  for (size_t i = 0; i < rows.size(); ++i) {
    rows[i].seconds = 0;
    for (const auto& [rank, reply] : replies)
      rows[i].seconds += reply.measurements[i].seconds / static_cast<double>(replies.size());
  }
  return rows;
}

std::optional<double> averageBusbw(const std::map<int, Reply>& replies) {
  std::optional<Measurement> mean;
  double seconds = 0;
  for (const auto& [rank, reply] : replies) {
    if (!reply.bandwidth) return std::nullopt;
    mean = reply.bandwidth;
    seconds += reply.bandwidth->seconds / static_cast<double>(replies.size());
  }
  if (!mean) return std::nullopt;
  mean->seconds = seconds;
  return withBandwidth(*mean, replies.size()).busbw;
}

}  // namespace

bool TrialRunner::startBaseline(const TrialSpec& spec, RankWorkers workers) {
  baselineStart_ = now();
  baselineDeadlines_ = probe_.pool().deadlines();
  hangPredicted_ = !probe_.plan().stall_timeout_given && diagnosis::fabricPredictsHang(probe_.evidence());
  if (hangPredicted_) {
    baselineDeadlines_.stall /= 2;
    baselineDeadlines_.longest_stall = {};
  }
  baseline_ = {{.trial = {.spec = spec}, .workers = std::move(workers)}};
  initialize(baseline_, baselineDeadlines_);
  const bool passed = baseline_.front().trial.outcome == Outcome::Pass;
  if (passed) slowestStart_ = std::max(slowestStart_, since(baselineStart_));
  return passed;
}

Trial TrialRunner::finishBaseline() {
  Round round = std::exchange(baseline_, {});
  Running& running = round.front();
  exercise(round, baselineDeadlines_);

  Evidence& evidence = probe_.evidence();
  evidence.measurements.clear();
  for (const Measurement& row : running.rows)
    evidence.measurements.push_back(withBandwidth(row, running.trial.spec.ranks.size()));
  const std::string folder = trialFolder(evidence.trials.size());
  std::map<int, WorkerDump> gathered;
  if (running.trial.incident) {
    startSpares(round);
    try {
      gathered = probe_.dump(running.workers, *running.trial.incident, folder, !hangPredicted_);
    } catch (const RunEnded& ended) {  // The failure stands without its dump.
      if (ended.mayExplain(running.trial.outcome)) throw;
      evidence.stages[name(running.trial.incident->stage)] = running.trial.outcome;
      evidence.trials.push_back(running.trial);
      throw;
    }
  } else {
    gathered = probe_.sample(running.workers, evidence.trials.empty() ? folder : "");
  }
  Trial trial = conclude(round, gathered, baselineStart_).front();
  if (trial.incident && !evidence.logs) evidence.logs = evidence::readTrialLogs(evidence.attachments, folder, trial);
  return trial;
}

std::vector<Trial> TrialRunner::runRound(const std::vector<TrialSpec>& specs) {
  const Instant start = now();
  const Deadlines deadlines = deadlinesOfRound(specs);
  Round round;
  for (const TrialSpec& spec : specs) round.push_back({.trial = {.spec = spec}});
  const bool fits = std::ranges::all_of(specs, [&](const TrialSpec& spec) { return fitsKeptWorkers(spec); });
  if (!fits || !initializeOnKeptWorkers(round, deadlines)) initializeOnNewWorkers(round, deadlines);
  exercise(round, deadlines);
  return concludeWithLogs(round, start);
}

std::vector<Trial> TrialRunner::concludeWithLogs(Round& round, Instant start) {
  const Evidence& evidence = probe_.evidence();
  std::vector<const Trial*> ran;
  for (const Running& running : round) ran.push_back(&running.trial);
  const std::set<int> quoted = evidence.firstFailure() != nullptr ? SearchLogs::ranksToFetch(ran) : std::set<int>{};
  std::map<WorkerId, DumpRequest> wanted;
  for (const Running& running : round) {
    for (const auto& [rank, worker] : running.workers) wanted[worker] = {.log = quoted.contains(rank)};
  }
  std::map<int, WorkerDump> gathered = probe_.pool().gather(wanted);
  size_t index = evidence.trials.size();
  std::vector<Trial> trials = conclude(round, gathered, start);
  for (const Trial& trial : trials) {
    for (int rank : trial.spec.ranks) {
      if (std::string& log = gathered.at(rank).log; !log.empty())
        probe_.searchLogs().add(evidence, index, rank, std::move(log));
    }
    ++index;
  }
  return trials;
}

void TrialRunner::stopIdleWorkers() {
  ranOnKept_.clear();
  spares_.kill();
  probe_.stop(std::exchange(kept_, {}));
}

Deadlines TrialRunner::deadlinesOfRound(const std::vector<TrialSpec>& specs) const {
  size_t largest = 0;
  for (const TrialSpec& spec : specs) largest = std::max(largest, spec.ranks.size());
  Deadlines deadlines = probe_.pool().deadlines();
  // The first run has warmed the caches and shown how long a start takes here, so the search need not wait as long.
  const Seconds learned = Seconds(15 + 0.05 * static_cast<double>(largest)) + 4 * slowestStart_;
  if (!probe_.plan().init_timeout) deadlines.init = std::min(deadlines.init, std::max(learned, 2 * deadlines.stall));
  const Trial* first = probe_.evidence().firstFailure();
  const bool seenBefore = specs.front().change.empty() && first != nullptr && first->outcome == Outcome::Hang;
  if (seenBefore && !probe_.plan().stall_timeout_given) deadlines.known_hang = first->incident->at;
  if (seenBefore && hangPredicted_ && specs.front().ranks == first->spec.ranks) deadlines.longest_stall = {};
  return deadlines;
}

/// NCCL has read its settings in those workers. A group that is run again gets new ones, so that a process that happens
/// to be slow is not taken for a slow part.
bool TrialRunner::fitsKeptWorkers(const TrialSpec& spec) const {
  const auto fits = [&](int rank) { return kept_.contains(rank) && !probe_.facts(rank).setting("NCCL_COMM_ID"); };
  return spec.purpose == Purpose::Subset && spec.change.empty() && std::ranges::all_of(spec.ranks, fits) &&
         !ranOnKept_.contains(spec.ranks) && subsetSettings(probe_.evidence(), spec.ranks).empty();
}

bool TrialRunner::initializeOnKeptWorkers(Round& round, const Deadlines& deadlines) {
  Round tried = round;
  for (Running& running : tried) {
    ranOnKept_.insert(running.trial.spec.ranks);
    for (int rank : running.trial.spec.ranks) running.workers[rank] = kept_.at(rank);
  }
  initialize(tried, deadlines);
  // A library or a plugin may be unable to start twice in one process, which is no fault of the machine.
  bool passed = true;
  for (size_t i = 0; i < round.size(); ++i) {
    if (!tried[i].trial.incident) continue;
    round[i].trial.note = "it got new workers, because in the first run's " + describeSymptom(*tried[i].trial.incident);
    passed = false;
  }
  if (passed) round = std::move(tried);
  return passed;
}

/// The driver creates contexts one at a time, and that holds up an init or a teardown. So spares start only while
/// there is nothing else to do.
void TrialRunner::startSpares(const Round& round) {
  if (!probe_.plan().bisect) return;
  for (const Running& running : round) spares_.start(running.trial.spec.ranks);
}

void TrialRunner::initializeOnNewWorkers(Round& round, const Deadlines& deadlines) {
  // A context from before a hang does not show that the GPU can still be opened.
  const bool checksGpus = round.front().trial.spec.purpose == Purpose::KnownGood;
  if (checksGpus || !kept_.empty()) stopIdleWorkers();
  const Instant start = now();
  startWorkers(round, deadlines);
  initialize(round, deadlines);
  if (std::ranges::none_of(round, [](const Running& running) { return running.trial.incident.has_value(); }))
    slowestStart_ = std::max(slowestStart_, since(start));
  probe_.awaitKilled();  // Nothing else may use the GPUs while collectives are timed.
}

void TrialRunner::startWorkers(Round& round, const Deadlines& deadlines) {
  spares_.awaitReady(deadlines);
  std::map<int, Settings> forSpares;
  for (Running& running : round) {
    for (auto& [rank, settings] : probe_.settingsFor(running.trial.spec.ranks, running.trial.spec.change)) {
      const std::optional<WorkerId> spare = spares_.take(rank);
      running.workers[rank] = spare ? *spare : probe_.pool().start(rank, settings);
      if (spare) forSpares[rank] = std::move(settings);
    }
  }
  advance(round, Stage::Init, deadlines, [&](const Running&, int rank, int) {
    return forSpares.contains(rank) ? std::optional(Request{.task = Task::Configure, .settings = forSpares.at(rank)})
                                    : std::nullopt;
  });
  advance(round, Stage::Init, deadlines, [&](const Running& running, int rank, int) {
    return probe_.identifyRequest(rank, running.trial.spec.change);
  });
  for (Running& running : round) {
    for (const auto& [rank, reply] : running.replies) {
      if (running.trial.incident || !reply.identity || !reply.identity->nccl_error) continue;
      running.trial.outcome = Outcome::NotApplicable;
      running.trial.note = fmt::format("rank {}: {}", rank, reply.identity->nccl_error->message);
    }
  }
  advance(round, Stage::Init, deadlines, [](const Running&, int, int) { return Request{.task = Task::Open}; });
}

void TrialRunner::initialize(Round& round, const Deadlines& deadlines) {
  const Instant start = now();
  for (Running& running : round) {
    std::set<std::string> gpus;
    const std::vector<int>& ranks = running.trial.spec.ranks;
    for (int rank : ranks) gpus.insert(probe_.facts(rank).host + "/" + probe_.facts(rank).identity.gpu_uuid);
    running.communicator = {.task = Task::UniqueId,
                            .shares_gpu = gpus.size() < ranks.size(),
                            .single_host = probe_.evidence().hostsOf(ranks).size() == 1,
                            .ranks = static_cast<int>(ranks.size())};
  }
  advance(round, Stage::Init, deadlines, [](const Running& running, int, int index) {
    return index == 0 ? std::optional(running.communicator) : std::nullopt;
  });
  advance(round, Stage::Init, deadlines, [](const Running& running, int, int index) {
    Request request = running.communicator;
    request.task = Task::Init;
    request.handle = running.replies.begin()->second.handle;
    request.rank = index;
    return request;
  });
  lastInit_ = since(start);
  for (Running& running : round) {
    if (running.trial.spec.workload.script) running.parts = schedule(running.trial.spec);
  }
  advance(round, Stage::Init, deadlines, [](const Running& running, int, int index) {
    return running.parts.empty() ? std::nullopt
                                 : std::optional(Request{.task = Task::Split, .part = running.parts[index]});
  });
}

void TrialRunner::exercise(Round& round, Deadlines deadlines) {
  deadlines.lost_links = linksThatPredictHang(probe_.plan(), probe_.evidence().links);
  deadlines.predicted_stall = predictedStall(lastInit_);
  const uint64_t seed = probe_.nextSeed();
  // A replay that one rank cannot run must not start on the others, which would wait for it.
  advance(round, Stage::Collective, deadlines, [](const Running& running, int, int) {
    return running.parts.empty() ? std::nullopt : std::optional(Request{.task = Task::Reserve});
  });
  for (Running& running : round) {
    for (const auto& [rank, reply] : running.replies) {
      if (running.trial.outcome != Outcome::Pass || reply.note.empty()) continue;
      running.trial.outcome = Outcome::NotApplicable;
      running.trial.note = fmt::format("rank {}: {}", rank, reply.note);
    }
  }
  const auto runWorkload = [&](const Running& running, int, int) {
    const Workload& workload = running.trial.spec.workload;
    if (workload.script) return std::optional(Request{.task = Task::Replay, .seed = seed});
    return workload.collectives.empty()
               ? std::nullopt
               : std::optional(Request{.task = Task::Sweep, .seed = seed, .workload = workload});
  };
  const bool hangExpected = probe_.evidence().firstFailure() != nullptr || !deadlines.lost_links.empty();
  advance(round, Stage::Collective, deadlines, runWorkload, [&] {
    if (hangExpected) startSpares(round);
  });
  for (Running& running : round) {
    running.rows = averageRows(running.replies);
    if (running.trial.outcome != Outcome::Pass || running.replies.empty() || !running.parts.empty()) continue;
    running.trial.busbw = averageBusbw(running.replies);
    if (const std::string& skipped = running.replies.begin()->second.note; !skipped.empty())
      running.trial.note = skipped;
    if (running.rows.empty()) {
      running.trial.outcome = Outcome::NotApplicable;
      continue;
    }
    // The floor is for the whole job and the user's collectives, and speed means nothing where ranks take turns on one
    // GPU.
    const size_t ranks = running.trial.spec.ranks.size();
    const bool judged = ranks > 1 && ranks == probe_.evidence().ranks.size() && !running.communicator.shares_gpu &&
                        std::ranges::count(probe_.plan().workload.collectives, running.rows.front().collective) > 0;
    if (judged && running.trial.busbw && running.trial.busbw < probe_.plan().min_busbw)
      running.trial.outcome = Outcome::Slow;
  }
  advance(round, Stage::Init, deadlines, [](const Running&, int, int) { return Request{.task = Task::Teardown}; });
}

void TrialRunner::advance(Round& round, Stage stage, const Deadlines& deadlines,
                          const std::function<std::optional<Request>(const Running&, int, int)>& request,
                          const std::function<void()>& onStandstill) {
  std::vector<Running*> going;
  std::vector<Batch> batches;
  for (Running& running : round) {
    if (running.trial.outcome != Outcome::Pass && running.trial.outcome != Outcome::Slow) continue;
    going.push_back(&running);
    Batch& batch = batches.emplace_back();
    int index = 0;
    for (int rank : running.trial.spec.ranks) {
      if (auto asked = request(running, rank, index++)) batch.emplace_back(running.workers.at(rank), std::move(*asked));
    }
  }
  std::vector<BatchResult> results = probe_.pool().perform(batches, stage, deadlines, onStandstill);
  for (size_t i = 0; i < going.size(); ++i) {
    going[i]->replies = std::move(results[i].replies);
    going[i]->trial.incident = results[i].incident;
    if (results[i].incident) going[i]->trial.outcome = results[i].incident->outcome;
  }
}

std::vector<Trial> TrialRunner::conclude(Round& round, const std::map<int, WorkerDump>& gathered, Instant start) {
  ++rounds_;
  std::vector<Trial> trials;
  RankWorkers everyone;
  for (Running& running : round) {
    everyone.merge(running.workers);
    evidence::addDigests(running.trial, [&](int rank) { return gathered.at(rank).digest; });
    running.trial.round = rounds_;
    running.trial.seconds = since(start).count();
    trials.push_back(running.trial);
    probe_.evidence().trials.push_back(std::move(running.trial));
  }
  keepOrStop(std::move(everyone), trials);
  return trials;
}

void TrialRunner::keepOrStop(RankWorkers workers, const std::vector<Trial>& trials) {
  const auto tornDown = [](const Trial& trial) {
    return trial.outcome == Outcome::Pass || trial.outcome == Outcome::Slow;
  };
  const bool baseline = trials.front().spec.purpose == Purpose::Baseline;
  if (std::ranges::all_of(trials, tornDown) && (baseline || !kept_.empty())) return kept_.merge(workers);
  workers.merge(std::exchange(kept_, {}));
  if (!roomForDying_) roomForDying_ = roomForDyingWorkers(probe_.evidence());
  // No search begins before the workers of the first failure are known to be gone.
  if (baseline || probe_.evidence().firstFailure() == nullptr || !*roomForDying_) return probe_.stop(workers);
  probe_.kill(workers);
}

}  // namespace ncclprobe::repro
