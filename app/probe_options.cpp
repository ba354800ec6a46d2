#include "app/probe_options.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "app/stages.hpp"
#include "base/text.hpp"
#include "report/layout.hpp"
#include "simulator/simulator.hpp"

namespace ncclprobe::app {
namespace {

using Text = const std::string&;

constexpr uint64_t kSimulatedMaxBytes = 1 << 20;
constexpr uint64_t kLeastPeerBytes = 256 << 10;
constexpr uint64_t kMostSizes = 4096;

template <typename Value>
std::string nameList(const std::vector<Value>& values) {
  return join(report::describeEach(values, [](Value value) { return name(value); }), ", ");
}

/// Reads "all", or the names of some of `all` joined by commas.
template <typename Value>
std::vector<Value> choices(Text text, const std::vector<Value>& all) {
  if (text == "all") return all;
  std::vector<Value> values;
  for (const std::string& word : split(nonEmpty(text), ',')) {
    const auto value = std::ranges::find(all, word, [](Value each) { return name(each); });
    if (value == all.end()) throw Error(ErrorKind::Usage, fmt::format("'{}' is not one of {}", word, nameList(all)));
    if (std::ranges::count(values, *value) == 0) values.push_back(*value);
  }
  return values;
}

uint64_t positiveSize(Text text) {
  const uint64_t bytes = parseSize(text);
  if (bytes == 0) throw Error(ErrorKind::Usage, fmt::format("'{}' is less than one byte", text));
  return bytes;
}

/// --simulate comes first, and -i before -f: each sets a default that the later flag overrides.
std::vector<Flag> workloadFlags(ProbeOptions& options) {
  Workload& workload = options.plan.workload;
  const auto simulate = [&](Text spec) {
    simulator::checkSpec(spec, std::nullopt);
    options.simulate = spec;
    workload.max_bytes = kSimulatedMaxBytes;
  };
  const auto first = [&](Text size) {
    workload.min_bytes = positiveSize(size);
    workload.max_bytes = std::max(workload.max_bytes, workload.min_bytes);
  };
  const auto step = [&](Text size) {
    workload.step_bytes = positiveSize(size);
    workload.step_factor = 1;
  };
  return {
      {"simulate", "SPEC", "use no GPU, and simulate a fault: healthy, 'hang,transport=p2p', 'hosts=2;corrupt,host=1'",
       simulate},
      {"minbytes,b", "SIZE", "the first size (8)", first},
      {"maxbytes,e", "SIZE", "the last size (128M; simulated, 1M)",
       [&](Text size) { workload.max_bytes = positiveSize(size); }},
      {"stepbytes,i", "SIZE", "add this to each size, unless -f is given", step},
      {"stepfactor,f", "N", "multiply each size by this (2)",
       [&](Text n) { workload.step_factor = wholeNumber(n, 1); }},
      {"iters,n", "N", "timed operations for each size; more than 1 prints their table (1)",
       [&](Text n) { workload.iterations = wholeNumber(n, 1); }},
      {"warmup_iters,w", "N", "untimed operations for each size (0)",
       [&](Text n) { workload.warmup_iterations = wholeNumber(n, 0); }},
      {"datatype,d", "TYPE",
       "int8, uint8, int32, uint32, int64, uint64, half, float, double, bfloat16, f8e4m3, f8e5m2 or all (float)",
       [&](Text list) { workload.types = choices(list, allValues<DataType>()); }},
      {"op,o", "OP", "sum, prod, max, min, avg, mulsum or all (sum)",
       [&](Text list) { workload.ops = choices(list, allValues<ReduceOp>()); }},
      {"collectives", "LIST",
       "allreduce, allgather, reducescatter, broadcast, reduce, alltoall, sendrecv or all (allreduce)",
       [&](Text list) { workload.collectives = choices(list, allValues<Collective>()); }},
  };
}

/// It comes after --budget and --repeat. The default budget is left for the last cycle and the search.
void setDuration(Plan& plan, double seconds) {
  constexpr double kLongest = 100 * 86400;
  if (seconds > kLongest) throw Error(ErrorKind::Usage, "a burn-in may take 100 days at most");
  if (plan.repeat > 1) throw Error(ErrorKind::Usage, "it cannot be combined with --repeat; choose one");
  plan.duration = seconds;
  if (!plan.budget_given) plan.budget += seconds;
}

std::vector<Flag> runFlags(ProbeOptions& options) {
  Plan& plan = options.plan;
  return {
      {"ngpus,g", "N",
       "start N ranks from each process (one for each GPU, or 1 if a launcher starts a process for each rank)",
       [&](Text n) { options.local_ranks = wholeNumber(n, 1, 512); }},
      {"stages", "LIST", nameList(plan.all_stages) + " (all)",
       [&](Text list) { plan.stages = choices(list, plan.all_stages); }},
      {"ranks", "LIST", "test only these ranks of the launch: 0-3,7",
       [&](Text list) { plan.ranks = parseRanges(list); }},
      {"stall-timeout", "S",
       "call it a hang when an operation that all ranks have started stands still this long (5; more for large sizes "
       "and over RDMA)",
       [&](Text seconds) {
         plan.stall_timeout = positiveNumber(seconds);
         plan.stall_timeout_given = true;
       }},
      {"init-timeout", "S",
       "the same for start-up, init and NCCL's first connections (60; 120 for the first init, but at most half the "
       "budget)",
       [&](Text seconds) { plan.init_timeout = positiveNumber(seconds); }},
      {"budget", "S", "end within S seconds, with the best verdict so far (300)",
       [&](Text seconds) {
         plan.budget = positiveNumber(seconds);
         plan.budget_given = true;
       }},
      {"join-timeout", "S", "how long pods and hosts wait for each other, before the budget starts (600)",
       [&](Text seconds) { plan.join_timeout = positiveNumber(seconds); }},
      {"min-busbw", "GB/S", "call it degraded if the bus bandwidth at the largest size is lower",
       [&](Text rate) { plan.min_busbw = positiveNumber(rate); }},
      {"no-bisect", "", "stop at the first failure, and do not search for its cause",
       [&](Text) { plan.bisect = false; }},
      {"repeat", "N", "run the stages N times, and report the worst (1)",
       [&](Text n) { plan.repeat = wholeNumber(n, 1); }},
      {"duration", "S", "a burn-in: run the stages for this long (600, 30m or 8h), and report the worst of each figure",
       [&](Text span) { setDuration(plan, timeSpan(span)); }},
      {"nccl-lib", "PATH", "the NCCL to test; give it again to offer the search another build",
       [&](Text path) { plan.nccl_libs.push_back(nonEmpty(path)); }, true},
      {"python", "PATH", "test the NCCL, and check the libraries, of this Python or environment (the active one)",
       [&](Text path) { options.python = nonEmpty(path); }},
      {"expect-gpus", "N", "fail if a host has fewer working GPUs",
       [&](Text n) { plan.expect_gpus = wholeNumber(n, 1); }},
      {"expect-rdma-ports", "N", "warn if a host has fewer active RDMA ports",
       [&](Text n) { plan.expect_rdma_ports = wholeNumber(n, 1); }},
      {"all-pairs", "", "test every pair of hosts, even if there are more than 64 hosts", turnOn(plan.all_pairs)},
      {"own-ports", "", "on a single host, test each RDMA port against itself", turnOn(plan.own_ports)},
      {"share-gpu", "", "allow several ranks on one GPU", turnOn(plan.share_gpu)},
      {"allow-busy", "", "run even if another job is using the GPUs", turnOn(plan.allow_busy)},
  };
}

std::vector<Flag> allFlags(ProbeOptions& options) {
  std::vector<Flag> flags = workloadFlags(options);
  for (const auto& more : {runFlags(options), outputFlags(options.output)})
    flags.insert(flags.end(), more.begin(), more.end());
  flags.push_back(
      {"nagios", "", "print one line for Nagios, and nothing else, on stdout", turnOn(options.output.nagios)});
  flags.push_back({"prometheus", "FILE", "replace this file with metrics for the node exporter's textfile collector",
                   [&](Text path) { options.output.prometheus = nonEmpty(path); }});
  flags.push_back({"termination-log", "FILE", "write the verdict here too, on each host (in Kubernetes, the pod's)",
                   [&](Text path) { options.output.termination_log = nonEmpty(path); }});
  flags.push_back({"version", "", "print the version", turnOn(options.version)});
  flags.push_back({"help,h", "", "print this", turnOn(options.help)});
  return flags;
}

void checkSweep(const Workload& workload) {
  if (workload.min_bytes > workload.max_bytes) {
    throw Error(ErrorKind::Usage, fmt::format("-b, --minbytes: {} is more than -e, --maxbytes, {}",
                                              formatSize(workload.min_bytes), formatSize(workload.max_bytes)));
  }
  if (workload.step_factor == 1 && (workload.max_bytes - workload.min_bytes) / workload.step_bytes >= kMostSizes) {
    throw Error(ErrorKind::Usage, fmt::format("-i, --stepbytes: that makes more than {} sizes", kMostSizes));
  }
}

}  // namespace

std::vector<Flag> outputFlags(OutputOptions& options) {
  return {
      {"out", "DIR", "the report's folder", [&](Text path) { options.folder = nonEmpty(path); }},
      {"overwrite", "", "replace an older report there", turnOn(options.overwrite)},
      {"json", "", "print report.json, and nothing else, on stdout", turnOn(options.json)},
      {"verbose", "", "print all evidence and findings, and any trials and matrices", turnOn(options.verbose)},
      {"redact", "",
       "in the bundle, report.html and ISSUE.md, replace host names, addresses, user names, serials and UUIDs",
       turnOn(options.redact)},
  };
}

Plan defaultPlan() {
  std::vector<Stage> keys;
  for (const auto& stage : allStages()) keys.push_back(stage->key());
  return {.all_stages = keys};
}

ProbeOptions parseProbeOptions(const Arguments& arguments) {
  ProbeOptions options;
  const Arguments rest = parseFlags(allFlags(options), arguments);
  if (!rest.empty())
    throw Error(ErrorKind::Usage, fmt::format("'{}' is neither a command nor a flag; see --help", rest.front()));
  if (options.output.nagios && options.output.json)
    throw Error(ErrorKind::Usage, "--nagios and --json both need stdout; choose one");
  Plan& plan = options.plan;
  checkSweep(plan.workload);
  // The p2p stage holds four buffers of its large size, and should need no more memory than the sweep.
  plan.peer_bytes = std::clamp(std::bit_floor(plan.workload.max_bytes / 2), kLeastPeerBytes, plan.peer_bytes);
  return options;
}

std::vector<Flag> replayFlags(ProbeOptions& options) {
  const std::vector<Flag> sweep = workloadFlags(options);
  std::vector<Flag> flags = allFlags(options);
  std::erase_if(flags, [&](const Flag& flag) {
    const bool shapesSweep = flag.names != "simulate" && std::ranges::count(sweep, flag.names, &Flag::names) > 0;
    return shapesSweep || flag.names == "min-busbw" || flag.names == "version";
  });
  return flags;
}

std::string probeHelp() {
  ProbeOptions unused;
  return R"(Usage: [LAUNCHER] ncclprobe [OPTION]...

Tests GPUs and NCCL in stages, catches a hang, finds its cause by experiment and
proves a workaround. One host needs no LAUNCHER. For several, use the one that
starts your job: mpirun, srun or torchrun --no-python.

Examples:
  ncclprobe                                   test all GPUs of this host
  mpirun -np 8 ncclprobe                      the same, under MPI
  mpirun -np 16 -H a:8,b:8 ncclprobe          test two hosts
  ncclprobe attach                            explain a job that hangs right now
  ncclprobe analyze job.log                   explain a job that has ended
  ncclprobe watch -- torchrun train.py        run a job, and explain its hang
  ncclprobe bisect -- torchrun train.py       find the setting that cures a job
  ncclprobe fleet reports/                    compare hosts from their reports
  ncclprobe diff good/ bad/                   show what changed between reports
  ncclprobe -e 1G -n 20                       time sizes as all_reduce_perf does
  ncclprobe --simulate hang,transport=p2p     try it without a GPU

Options (defaults in brackets):
)" + flagsHelp(allFlags(unused)) +
         R"(
Without --out, the report goes to a new dated folder, which is kept only if
something was found.
Exit code: 0 healthy, 1 degraded, 2 failed, 3 untested (bad usage, no GPU, busy
GPUs, or it ended early).

Commands: )" +
         join(commandNames(), ", ") + "\nEach has its own --help.\n";
}

}  // namespace ncclprobe::app
