#include "repro/stages/trial_runner.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "diagnosis/fabric_faults.hpp"
#include "evidence/trial_logs.hpp"
#include "repro/replay/schedule.hpp"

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
  const std::string folder = fmt::format("trial-{}", evidence.trials.size() + 1);
  std::map<int, WorkerDump> gathered;
  if (running.trial.incident) {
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
  Round round;
  size_t largest = 0;
  for (const TrialSpec& spec : specs) {
    round.push_back({.trial = {.spec = spec}});
    largest = std::max(largest, spec.ranks.size());
  }
  Deadlines deadlines = searchDeadlines(largest);
  const Trial* first = probe_.evidence().firstFailure();
  const bool seenBefore = specs.front().change.empty() && first != nullptr && first->outcome == Outcome::Hang;
  const bool usersDeadline = probe_.plan().stall_timeout != Plan{}.stall_timeout;
  if (seenBefore && !usersDeadline) deadlines.known_hang = first->incident->at;
  if (seenBefore && hangPredicted_ && specs.front().ranks == first->spec.ranks) deadlines.longest_stall = {};
  startWorkers(round, deadlines);
  initialize(round, deadlines);
  if (std::ranges::none_of(round, [](const Running& running) { return running.trial.incident.has_value(); })) {
    slowestStart_ = std::max(slowestStart_, since(start));
  }
  exercise(round, deadlines);
  std::map<WorkerId, DumpRequest> digests;
  for (const Running& running : round) {
    for (const auto& [rank, worker] : running.workers) digests[worker] = {};
  }
  return conclude(round, probe_.pool().gather(digests), start);
}

/// The first run has warmed the caches and shown how long a start takes here, so the search need not wait as long.
Deadlines TrialRunner::searchDeadlines(size_t ranks) const {
  Deadlines deadlines = probe_.pool().deadlines();
  const Seconds learned = Seconds(15 + 0.05 * static_cast<double>(ranks)) + 4 * slowestStart_;
  if (!probe_.plan().init_timeout) deadlines.init = std::min(deadlines.init, std::max(learned, 2 * deadlines.stall));
  return deadlines;
}

void TrialRunner::startWorkers(Round& round, const Deadlines& deadlines) {
  for (Running& running : round) running.workers = probe_.start(running.trial.spec.ranks, running.trial.spec.change);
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
  for (Running& running : round) {
    if (running.trial.spec.workload.script) running.parts = schedule(running.trial.spec);
  }
  advance(round, Stage::Init, deadlines, [](const Running& running, int, int index) {
    return running.parts.empty() ? std::nullopt
                                 : std::optional(Request{.task = Task::Split, .part = running.parts[index]});
  });
}

void TrialRunner::exercise(Round& round, const Deadlines& deadlines) {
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
  advance(round, Stage::Collective, deadlines, [&](const Running& running, int, int) {
    const Workload& workload = running.trial.spec.workload;
    if (workload.script) return std::optional(Request{.task = Task::Replay, .seed = seed});
    return workload.collectives.empty()
               ? std::nullopt
               : std::optional(Request{.task = Task::Sweep, .seed = seed, .workload = workload});
  });
  for (Running& running : round) {
    running.rows = averageRows(running.replies);
    if (running.trial.outcome != Outcome::Pass || running.replies.empty() || !running.parts.empty()) continue;
    running.trial.busbw = averageBusbw(running.replies);
    running.trial.note = running.replies.begin()->second.note;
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
                          const std::function<std::optional<Request>(const Running&, int, int)>& request) {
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
  std::vector<BatchResult> results = probe_.pool().perform(batches, stage, deadlines);
  for (size_t i = 0; i < going.size(); ++i) {
    going[i]->replies = std::move(results[i].replies);
    going[i]->trial.incident = results[i].incident;
    if (results[i].incident) going[i]->trial.outcome = results[i].incident->outcome;
  }
}

std::vector<Trial> TrialRunner::conclude(Round& round, const std::map<int, WorkerDump>& gathered, Instant start) {
  ++rounds_;
  RankWorkers everyone;
  std::vector<Trial> trials;
  for (Running& running : round) {
    everyone.merge(running.workers);
    evidence::addDigests(running.trial, [&](int rank) { return gathered.at(rank).digest; });
    running.trial.round = rounds_;
    running.trial.seconds = since(start).count();
    trials.push_back(running.trial);
    probe_.evidence().trials.push_back(std::move(running.trial));
  }
  probe_.stop(everyone);
  return trials;
}

}  // namespace ncclprobe::repro
