#include "repro/live/attach.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/console.hpp"
#include "base/files.hpp"
#include "base/text.hpp"
#include "evidence/calls/flight_recorder.hpp"
#include "evidence/recording.hpp"
#include "evidence/recording_files.hpp"
#include "launch/host_messenger.hpp"
#include "repro/analysis.hpp"
#include "repro/live/host_sampler.hpp"
#include "repro/workers/stopping.hpp"
#include "schema/watcher_notes.hpp"
#include "watchdog/job_processes.hpp"

namespace ncclprobe::repro {
namespace {

constexpr Seconds kJoinCap{20};
/// These two come on top of the window.
constexpr Seconds kSamplesCap{25};
constexpr Seconds kReportCap{60};

/// A shell inside a job's pod or step has the variables of a launch that did not start us. Meeting at its address would
/// disturb the job's own store, so pods meet only at a port of our own.
launch::Launch attachLaunch() {
  Environment environment = currentEnvironment();
  const std::optional<std::string> port = lookup(environment, "NCCLPROBE_PORT");
  launch::Launch launch = launch::detectLaunch(environment, "ncclprobe attach", true);
  if (environment.contains("SLURM_PTY_PORT")) return launch::bareLaunch();
  if (launch.launcher.starts_ranks || !launch.size) return launch;
  environment = applied(environment, {{"MASTER_PORT", port}, {"NCCLPROBE_PORT", std::nullopt}});
  return port ? launch::detectLaunch(environment, "ncclprobe attach", true) : launch::bareLaunch();
}

WatcherNotes observeHost(const AttachOptions& options, bool first) {
  constexpr size_t kMostProcesses = 256;
  WatcherNotes notes{.version = kRecordingVersion, .host = thisHost(), .finished = true, .attached = true};
  std::vector<int> pids = watchdog::findNcclProcesses(options.pids);
  std::erase_if(pids, [&](int pid) {
    return options.slurm_job && watchdog::readThread(pid, pid).state != "D" &&
           lookup(watchdog::environmentOf(pid), "SLURM_JOB_ID") != options.slurm_job;
  });
  if (pids.size() > kMostProcesses) {
    notes.unseen.push_back(
        fmt::format("only {} of the {} NCCL processes on {} were read", kMostProcesses, pids.size(), notes.host));
    pids.resize(kMostProcesses);
  }
  Samples samples = sampleHost({options.sampler, pids, options.window, Depth::FlightRecorder, first});
  notes.samples = std::move(samples.processes);
  notes.host_sample = std::move(samples.host);
  return notes;
}

/// The dumps are compared only if all of them can be read here.
void addDumps(JobCalls& job) {
  constexpr size_t kMostDumps = 64;
  constexpr size_t kLargestDump = 32 << 20;
  const auto hasDump = [](const ProcessSample& sample) { return !sample.dump_file.empty(); };
  const auto first = std::ranges::find_if(job.samples, hasDump);
  if (first == job.samples.end()) return;
  const std::string hint =
      "Flight Recorder wrote dumps such as " + first->dump_file + ", which ncclprobe analyze can read";
  try {
    if (job.samples.size() > kMostDumps || !std::ranges::all_of(job.samples, hasDump))
      return job.unseen.push_back(hint);
    evidence::DumpReader dumps;
    for (const ProcessSample& sample : job.samples)
      dumps.read(sample.dump_file, readRegularFile(sample.dump_file, kLargestDump));
    std::move(dumps).addTo(job);
  } catch (const Error&) {
    job.unseen.push_back(hint);
  }
}

/// Before NCCL 2.28.7, RAS answers only in text, which the readers of logs know.
void addRasText(Evidence& evidence, const JobCalls& job) {
  const std::string answer = job.rasAnswer();
  if (job.sawNccl() || answer.empty()) return;
  evidence::LogScanner scanner;
  scanner.read("ras.txt", answer);
  evidence.logs = scanner.finish();
}

std::string targetArguments(const AttachOptions& options) {
  if (options.slurm_job) return "--job " + shellQuote(*options.slurm_job);
  std::vector<std::string> pids(options.pids.size());
  std::ranges::transform(options.pids, pids.begin(), [](int pid) { return std::to_string(pid); });
  return join(pids, " ");
}

int giveVerdict(const std::vector<WatcherNotes>& hosts, const AttachOptions& options, const AttachOutput& output) {
  JobCalls job = evidence::mergeNotes(hosts);
  job.attach_target = targetArguments(options);
  addDumps(job);
  Evidence evidence;
  addRasText(evidence, job);
  evidence.calls = std::move(job);
  Report report = makeReport(std::move(evidence), false);
  output.conclude(report, hosts);
  return exitCode(report.verdict.status);
}

/// Waits for so many messages, and gives those that came.
std::vector<launch::Message> receive(launch::Messenger& messenger, size_t count, Seconds cap) {
  std::vector<launch::Message> messages;
  for (const Instant end = now() + cap; messages.size() < count && now() < end;) {
    waitForInput({messenger.incoming().descriptor()}, end - now());
    std::ranges::move(messenger.incoming().takeAll(), std::back_inserter(messages));
  }
  return messages;
}

void addOtherHosts(std::vector<WatcherNotes>& hosts, launch::Messenger& messenger, int others, Seconds cap) {
  int missing = others;
  for (const launch::Message& message : receive(messenger, others, cap)) {
    try {
      if (!message.bytes.empty()) hosts.push_back(parseNotes(message.bytes));
      --missing;
    } catch (const Error&) {
      continue;
    }
  }
  if (missing > 0)
    hosts.front().unseen.push_back(
        fmt::format("{} of the {} tasks of ncclprobe attach did not answer", missing, others + 1));
}

}  // namespace

void attach(const AttachOptions& options, const AttachOutput& output) {
  const launch::Launch launch = attachLaunch();
  for (const int pid : launch.size ? std::vector<int>() : options.pids) {
    if (watchdog::threadIds(pid).empty())
      throw Error(ErrorKind::Usage, fmt::format("there is no process {} on this host", pid));
  }
  if (launch.rank == 0) output.check();
  const auto messenger = launch.size ? launch::startRanks(launch, 1) : nullptr;
  const ExitTimer timer(now() + kJoinCap + options.window + kSamplesCap + kReportCap, exitCode(Status::Untested));
  if (messenger)
    waitUntil([&] { return messenger->world() || !messenger->attendance().refusal.empty(); }, kJoinCap, Seconds(0.01));
  const bool met = messenger && messenger->world();
  const launch::World world = met ? messenger->world().value_or(launch::World{}) : launch::World{};
  const bool observes = !messenger || !options.pids.empty() || messenger->speaksForHost() || (met && world.rank == 0);
  std::vector<WatcherNotes> hosts;
  if (observes) hosts.push_back(observeHost(options, world.rank == 0));

  int code = exitCode(Status::Untested);
  if (world.rank > 0) {
    messenger->send(0, observes ? notesText(hosts.front()) : "");
    for (const launch::Message& message : receive(*messenger, 1, kSamplesCap + kReportCap))
      code = parseNumber<uint8_t>(message.bytes).value_or(code);
  } else if (observes) {
    if (met) addOtherHosts(hosts, *messenger, world.size - 1, kSamplesCap);
    if (messenger && !met)
      hosts.front().unseen.emplace_back("the launcher's other tasks were not reached, so this covers one host");
    code = giveVerdict(hosts, options, output);
    drainConsole();
    for (int rank = 1; rank < world.size; ++rank) messenger->send(rank, std::to_string(code));
  } else {
    std::this_thread::sleep_for(options.window + kSamplesCap);  // The launcher would end the task that observes.
  }
  // MPICH disconnects from its launcher in an exit handler.
  if (met && messenger->finish(Seconds(5)) && launch.rendezvous.needs_everyone) std::exit(code);
  std::_Exit(code);
}

void saveSamples(const std::filesystem::path& folder, const std::vector<WatcherNotes>& hosts) {
  const std::filesystem::path place = folder / evidence::kRecordingFolder;
  std::error_code ignored;
  for (const evidence::WatcherFiles& older : evidence::watchersIn(place)) {
    if (older.name.starts_with("attach-")) std::filesystem::remove(older.notes(), ignored);
  }
  std::filesystem::create_directories(place, ignored);
  // `analyze` tells the files of several folders apart by their names.
  for (const WatcherNotes& notes : hosts) {
    const std::string text = notesText(notes);
    writeAtomically(
        evidence::WatcherFiles{place, fmt::format("attach-{:016x}", std::hash<std::string>()(text))}.notes(), text);
  }
}

}  // namespace ncclprobe::repro
