#include "repro/bisect/command_search.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <list>

#include "base/text.hpp"
#include "evidence/secrets.hpp"
#include "evidence/signatures.hpp"
#include "evidence/trial_logs.hpp"
#include "model/wording.hpp"
#include "repro/bisect/command_runner.hpp"
#include "repro/search/fabric_leads.hpp"
#include "repro/search/search.hpp"

namespace ncclprobe::repro {
namespace {

/// A rank that ended before it was read is taken to have its member's settings, and the others' NCCL.
void completeRanks(Evidence& evidence, const std::vector<Notice>& hellos) {
  const std::vector<MemberFacts>& members = evidence.command->members;
  const auto read =
      std::ranges::find_if(evidence.ranks, [](const RankFacts& one) { return one.identity.nccl_version > 0; });
  Identity usual = read == evidence.ranks.end() ? Identity{} : read->identity;
  if (usual.nccl_version == 0)
    usual.nccl_version = ncclVersionCode(evidence.nccl_build.substr(0, evidence.nccl_build.find('+')));
  std::map<std::string, size_t> memberOf;
  for (size_t member = 0; member < members.size(); ++member) {
    for (const std::string& host : members[member].job_hosts) memberOf.try_emplace(host, member);
  }
  for (RankFacts& rank : evidence.ranks) {
    const Notice& hello = hellos[memberOf[rank.host]];
    rank.identity.process = hello.identity.process;
    if (rank.settings.empty()) rank.settings = hello.settings;
    std::erase_if(rank.settings, [](const auto& entry) { return entry.first.starts_with("NCCL_DEBUG"); });
    if (rank.identity.nccl_version > 0) continue;
    rank.identity.nccl_version = usual.nccl_version;
    rank.identity.nccl_path = usual.nccl_path;
  }
}

/// Says why the ranks did not run with the change, or nothing if they did.
std::string whyIgnored(const Change& change, const std::vector<ProcessSample>& samples) {
  for (const ProcessSample& sample : samples) {
    if (sample.remote || sample.settings.empty()) continue;
    for (const auto& [key, value] : change.settingsOn(sample.host)) {
      if (lookup(sample.settings, key) != value) return "the command sets " + key + " itself";
    }
    std::error_code unknown;
    if (change.nccl_lib && sample.nccl_version > 0 && sample.nccl_path != change.nccl_lib &&
        !std::filesystem::equivalent(sample.nccl_path, *change.nccl_lib, unknown) && !unknown)
      return "the job loads its own NCCL all the same";
  }
  return "";
}

/// Says what keeps a search from being made on this command.
std::optional<Finding> obstacleIn(const RunReading& reading) {
  const JobCalls& job = *reading.report.evidence.calls;
  if (!job.sawNccl()) {
    return Finding{.title = fmt::format("the command {}, and no NCCL call was seen",
                                        job.exit ? "ended with " + describe(*job.exit) : "ran"),
                   .fix =
                       "read its output in the report's evidence/run-1. It must start its ranks on this host, and "
                       "pass its environment on to them; put ncclprobe bisect inside a container, not around it"};
  }
  if (reading.unseen_ranks > 0) {
    return Finding{
        .title = fmt::format("{} of the job's ranks did not run below ncclprobe, so their settings cannot be changed",
                             reading.unseen_ranks),
        .fix = "start it once for each host: srun --ntasks-per-node 1 ncclprobe bisect -- torchrun ..."};
  }
  const Trial& trial = reading.trial;
  if (trial.outcome == Outcome::NotApplicable && !job.exit) {
    return Finding{
        .title = "the command did not hang in NCCL: " + trial.note,
        .fix = "see in the report where each rank was; if it only waits long, give a longer --stall-timeout"};
  }
  if (trial.incident && !reading.own_fault && trial.incident->at.activity == Activity::Collective &&
      trial.transports.empty() && trial.networks.empty()) {
    return Finding{.title = "NCCL's log is missing, so nothing would show whether NCCL obeys a setting",
                   .fix = "take NCCL_DEBUG, NCCL_DEBUG_SUBSYS and NCCL_DEBUG_FILE out of the command and its scripts"};
  }
  return std::nullopt;
}

std::vector<Library> librariesOfAll(std::vector<Library> own, const std::vector<Notice>& hellos) {
  for (const Notice& hello : hellos)
    std::erase_if(own, [&](const Library& library) { return std::ranges::count(hello.libraries, library.path) == 0; });
  return own;
}

struct RunsAreUseless {};

class CommandSearch final : public Experiments {
 public:
  CommandSearch(const BisectSetup& setup, Members& members, Observer& observer, Evidence& evidence)
      : setup_(setup), members_(members), observer_(observer), evidence_(evidence), facts_(evidence.command.value()) {
    for (const Trial& trial : evidence.trials) {
      if (trial.spec.purpose != Purpose::Baseline) earlier_.push_back(trial);
    }
  }

  void runAll(const std::vector<Notice>& hellos) {
    observer_.note(evidence_.trials.empty()
                       ? "The command will run many times, and ncclprobe ends each run. Stop now if the checkpoints or "
                         "other files that it writes could replace ones that you need."
                       : fmt::format("The search goes on after the {} that this folder holds.",
                                     counted(evidence_.trials.size(), "run")));
    while (facts_.faults.empty() && !facts_.obstacle && std::ssize(evidence_.trials) < setup_.options.tries)
      runUnchanged(hellos);
    if (facts_.faults.empty() || facts_.own_fault || facts_.obstacle) return;

    Evidence known = evidence_;
    std::erase_if(known.trials, [](const Trial& trial) { return trial.spec.purpose != Purpose::Baseline; });
    known.plan = Plan{.nccl_libs = {""}};  // The first stands for the command's own.
    std::ranges::copy(setup_.options.nccl_libs, std::back_inserter(known.plan->nccl_libs));
    // Without the job's own version, a copy of the same NCCL would look like another build.
    if (!known.hosts.empty() && !known.ranks.empty() && known.ranks.front().identity.nccl_version > 0)
      known.hosts.front().libraries = librariesOfAll(setup_.libraries, hellos);
    remedies_ = remediesFor(known, *known.firstFailure());
    showPlan(*known.firstFailure());
    try {
      search(known, *this);
    } catch (const RunsAreUseless&) {
      return;  // The evidence says why.
    }
  }

 private:
  [[nodiscard]] bool divisible() const override { return false; }

  void showPlan(const Trial& failure) const {
    std::vector<Remedy> ordered = remediesForStuckCards(evidence_);
    const auto cards = std::ssize(ordered);
    std::ranges::copy_if(remedies_, std::back_inserter(ordered),
                         [&](const Remedy& one) { return one.matters(failure); });
    std::stable_partition(ordered.begin() + cards, ordered.end(),
                          [](const Remedy& one) { return one.corroborated || one.ends_stall; });
    std::vector<std::string> changes;
    changes.reserve(ordered.size());
    for (const Remedy& remedy : ordered) changes.push_back(describe(remedy.change));
    const RunLength wanted = lengthOfPass(facts_.failed_at);
    observer_.note("Seen: " + facts_.faults.front().title + ".");
    observer_.note(fmt::format(
        "Plan: try {}, several at once where they fit, and confirm what passes. A run passes if it exits with 0, or "
        "{}.",
        changes.empty() ? "the command again" : describeList(changes, 8),
        facts_.pass_after
            ? fmt::format("still moves after {:g} s", *facts_.pass_after)
            : fmt::format("has made {} over {:.0f} s", counted(wanted.calls, "NCCL call"), wanted.seconds)));
  }

  FinishedRun runOnce(const Change& change) {
    return runCommandOnce(members_, setup_.options, facts_, change, [&](const std::string& news) {
      observer_.note(fmt::format("run {}: {}", evidence_.trials.size() + 1, news));
    });
  }

  void runUnchanged(const std::vector<Notice>& hellos) {
    FinishedRun run = runOnce({});
    RunReading& reading = run.reading;
    facts_.obstacle = obstacleIn(reading);
    facts_.cut_short = facts_.cut_short || run.cut_short;
    if (evidence_.trials.empty() || reading.trial.incident) {
      for (size_t member = 0; member < facts_.members.size(); ++member)
        facts_.members[member].job_hosts = reading.hosts[member];
      Evidence& seen = reading.report.evidence;
      std::tie(evidence_.ranks, evidence_.hosts, evidence_.job, evidence_.stacks) =
          std::tie(seen.ranks, seen.hosts, seen.job, seen.stacks);
      std::ranges::move(seen.attachments, std::back_inserter(reading.logs));
      keepLogs(reading);
      evidence::quoteLogs(evidence_);
      completeRanks(evidence_, hellos);
    }
    if (reading.trial.incident) {
      std::ranges::copy_if(reading.report.verdict.findings, std::back_inserter(facts_.faults),
                           [](const Finding& finding) { return finding.severity == Severity::Error; });
      facts_.own_fault = reading.own_fault;
      facts_.stalled_in = reading.stalled_in;
      facts_.failed_at = run.length;
      facts_.start_seconds = run.start_seconds;
    }
    for (const Finding& finding : reading.report.verdict.findings) {
      if (!reading.trial.incident && knowledge::isAbout(finding, "calls-unseen")) facts_.unseen = finding.title;
    }
    TrialSpec spec{.workload = {.collectives = {}}};
    for (const RankFacts& rank : evidence_.ranks) spec.ranks.push_back(rank.rank);
    conclude(std::move(reading.trial), spec);
  }

  std::vector<Trial> run(const std::vector<TrialSpec>& specs) override {
    const TrialSpec& spec = specs.front();
    const auto saved = std::ranges::find(earlier_, spec.change, [](const Trial& one) { return one.spec.change; });
    if (saved != earlier_.end()) {
      std::vector<Trial> trials{*saved};
      earlier_.erase(saved);
      return trials;
    }
    if (const std::string why = whyImpossible(spec.change); !why.empty())
      return {{.spec = spec, .outcome = Outcome::NotApplicable, .note = why}};

    FinishedRun run = runOnce(spec.change);
    Trial& trial = run.reading.trial;
    const Trial& first = *evidence_.firstFailure();
    const bool tooShort = trial.outcome == Outcome::Pass && run.length.calls < facts_.failed_at.calls;
    const std::string unrelated =
        tooShort ? "it ended before the point of the failure" : whyUnrelated(spec.change, run.reading);
    if (tooShort) {
      facts_.obstacle = {
          .title = "the job now ends before the point where it failed: have each run start from the same checkpoint",
          .fix = "start a new search with a command that does the same work each time"};
    }
    const bool firstOfKind = std::ranges::none_of(evidence_.trials, [&](const Trial& other) {
      return other.outcome == (unrelated.empty() ? trial.outcome : Outcome::NotApplicable);
    });
    if (firstOfKind) keepLogs(run.reading);
    if (!unrelated.empty()) trial = {.outcome = Outcome::NotApplicable, .note = unrelated, .seconds = trial.seconds};
    if (trial.outcome == first.outcome && spec.change.empty()) {
      facts_.failed_at = {std::max(facts_.failed_at.calls, run.length.calls),
                          std::max(facts_.failed_at.seconds, run.length.seconds)};
    }
    facts_.cut_short = facts_.cut_short || run.cut_short;
    std::vector<Trial> trials{conclude(std::move(trial), spec)};
    if (facts_.obstacle) throw RunsAreUseless{};
    return trials;
  }

  /// Says why the run speaks neither for nor against the change, or nothing.
  [[nodiscard]] std::string whyUnrelated(const Change& change, const RunReading& reading) const {
    const Trial& trial = reading.trial;
    if (trial.outcome == Outcome::NotApplicable) return trial.note;
    if (trial.incident && reading.own_fault)
      return "it failed in another way: " + trial.incident->groups.front().message;
    if (std::string why = whyIgnored(change, reading.report.evidence.calls->samples); !why.empty()) return why;
    // What a job sets in its own code shows only in what NCCL then does.
    for (const Remedy& remedy : remedies_) {
      const bool applied =
          remedy.cost >= Cost::Transport && !remedy.change.nccl_lib && combined(change, remedy.change) == change;
      if (applied && !trial.transports.empty() && !remedy.tookEffect(trial))
        return "NCCL did not obey " + describe(remedy.change) + ", which the job may set itself";
    }
    return "";
  }

  /// A member gives all its ranks the same settings.
  [[nodiscard]] std::string whyImpossible(const Change& change) const {
    const auto several = [](const MemberFacts& member) { return member.job_hosts.size() > 1; };
    return !change.per_host.empty() && std::ranges::any_of(facts_.members, several)
               ? "it needs an ncclprobe for each host"
               : "";
  }

  void keepLogs(const RunReading& reading) {
    for (const Attachment& log : reading.logs) {
      if (!log.content.empty())
        evidence_.attachments.push_back({fmt::format("run-{}/{}", evidence_.trials.size() + 1, log.path), log.content});
    }
  }

  /// The run is saved before its job is ended, which can take long or fail.
  Trial conclude(Trial trial, const TrialSpec& spec) {
    trial.spec = spec;
    trial.round = static_cast<int>(evidence_.trials.size()) + 1;
    evidence_.trials.push_back(trial);
    members_.setFallback(exitCode(observer_.commandRan(evidence_, members_.budgetLeft())));
    members_.stop();
    return trial;
  }

  void improved(const SearchResult& result) override {
    if (!earlier_.empty() && !result.finished) return;
    evidence_.search = result;
    observer_.searchImproved(evidence_);
  }

  const BisectSetup& setup_;
  Members& members_;
  Observer& observer_;
  Evidence& evidence_;
  CommandFacts& facts_;
  std::vector<Remedy> remedies_;
  std::list<Trial> earlier_;  ///< The runs of an interrupted search that this one has not asked for yet.
};

}  // namespace

Evidence beginCommandSearch(const BisectSetup& setup, const std::vector<Notice>& hellos) {
  CommandFacts facts{.line = evidence::maskSecrets(launch::shellLine(setup.options.command)),
                     .pass_after = setup.options.pass_after};
  for (const Notice& hello : hellos) {
    Environment settings = hello.settings;
    std::erase_if(settings, [](const auto& entry) { return !entry.first.starts_with("NCCL_"); });
    facts.members.push_back({hello.text, settings});
  }
  if (!setup.earlier) return {.command = facts};

  Evidence evidence = *setup.earlier;
  const CommandFacts& before = evidence.command.value();
  const auto same = [&](auto member) { return std::ranges::equal(before.members, facts.members, {}, member, member); };
  const char* other = before.line != facts.line               ? "of another command"
                      : before.pass_after != facts.pass_after ? "with another --pass-after"
                      : !same(&MemberFacts::host)             ? "on other hosts"
                      : !same(&MemberFacts::settings)         ? "with other NCCL settings"
                                                              : nullptr;
  if (other != nullptr) {
    throw Error(ErrorKind::Usage,
                fmt::format("--out holds an unfinished search {}; name another folder, or add --overwrite", other));
  }
  evidence.early_end.reset();
  for (Trial& trial : evidence.trials) {
    for (RankLine& line : trial.warnings) line = evidence::readWarning(line.rank, line.text);
  }
  return evidence;
}

void searchCommand(const BisectSetup& setup, const std::vector<Notice>& hellos, Members& members, Observer& observer,
                   Evidence& evidence) {
  CommandSearch(setup, members, observer, evidence).runAll(hellos);
}

}  // namespace ncclprobe::repro
