// What a library or a framework waited for, where its message does not say why that never came.
#include "diagnosis/detector.hpp"
#include "diagnosis/detectors/logs/reading.hpp"

namespace ncclprobe::diagnosis {
namespace logs {
namespace {

/// A wait that ended in an error.
struct FailedWait {
  CauseId cause;
  Signs signs;
  const char* title;
  const char* fix = "";  ///< By default, it is the cause's.
  Odds odds = Odds::High;
  bool (*when)(const LogFacts&) = nullptr;
};

// NOLINTNEXTLINE(readability-function-size): it is one table.
const std::vector<FailedWait>& failedWaits() {
  constexpr auto kStacks = "compare the ranks' stacks, with py-spy dump; if the rank was only slow, raise the timeout";
  // clang-format off
  static const std::vector<FailedWait> kWaits{
      {"rank-absent", {"clients-missing"}, "not all ranks joined the process group before the store timed out",
       "start as many ranks as WORLD_SIZE says, with one MASTER_ADDR and MASTER_PORT; read the missing ranks' logs"},
      {"rank-absent", {"nodes-missing"}, "torchrun's rendezvous timed out: not all of --nnodes joined",
       "start every host with the same --nnodes, --rdzv-id and --rdzv-endpoint; for late hosts, raise join_timeout in "
       "--rdzv-conf"},
      {"rank-absent", {"jax-tasks-missing"}, "not all processes reached JAX's coordinator before it timed out",
       "start num_processes processes, with one coordinator_address that all can reach, and no proxy in between"},
      {"rank-absent", {"loading-timeout"}, "some ranks did not finish loading the model in time",
       "read those ranks' logs for a lack of memory, and compare the speed of their storage"},
      {"rank-absent", {"gloo-timeout"}, "a Gloo call timed out on the CPU: a rank may not have reached it", kStacks},
      {"rank-absent", {"xla-timeout"}, "XLA's rendezvous timed out: a device's thread did not reach a collective",
       kStacks},
      {"rendezvous-closed", {"rendezvous-closed"},
       "the rendezvous was closed: another host had ended the job, or an earlier job had the same --rdzv-id"},
      {"engine-timeout", {"engine-call-timeout"},
       "a vLLM worker hangs, or is slower than VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS allows"},
      {"engine-timeout", {"engine-step-timeout"},
       "a step of vLLM hangs, or is slower than VLLM_ENGINE_ITERATION_TIMEOUT_S allows"},
      {"engine-timeout", {"engine-start-timeout"},
       "vLLM's engines hang at the start, or are slower than VLLM_ENGINE_READY_TIMEOUT_S allows"},
      {"engine-timeout", {"scheduler-timeout"},
       "SGLang's scheduler hangs, or is slower than --watchdog-timeout allows"},
      {"rank-crashed", {"efa-peer-silent"},
       "a peer stopped answering over EFA: its process, host or network card is gone",
       "read the log of the peer that the message names, and dmesg on its host"},
      {"firewall", {"ofi-request-failed"},
       "a libfabric transfer failed; on EFA, the security group may not allow all traffic to and from itself",
       "if no transfer ever worked, allow all traffic within the security group, both ways, and use one subnet",
       Odds::Fair, [](const LogFacts& logs) { return !has(logs, "ofi-over-slingshot"); }},
      {"net-transport-broken", {"ofi-request-failed"}, "a libfabric transfer failed: the peer or the network is lost",
       "read the peer's log, then run with FI_LOG_LEVEL=warn", Odds::Fair},
  };
  // clang-format on
  return kWaits;
}

Candidates suspectOfWait(const FailedWait& row, const LogFacts& logs) {
  if (!showsFailure(logs) || (row.when != nullptr && !row.when(logs))) return {};
  Candidates found = suspect(logs, row.signs, row.odds, row.title);
  for (Candidate& candidate : found) {
    candidate.fix = row.fix;
    candidate.place = static_cast<int>(&row - failedWaits().data());
  }
  return yielding(found, Yields::ToAnyFault);
}

/// DeepEP's kernels trap when they time out, so the CUDA errors that follow explain nothing.
Candidates deepEpTimeout(const LogFacts& logs) {
  if (!showsFailure(logs)) return {};
  Candidates found =
      blame(logs, {"deepep-timeout"}, Confidence::Likely,
            "DeepEP timed out in a dispatch or a combine: a peer did not join, or its data did not arrive");
  const bool trapped = !found.empty() && found.front().earlier_faults == 0 && firstFault(logs) != nullptr;
  return yielding(found, trapped ? Yields::Never : Yields::ToObservedFault);
}

/// Healthy jobs print that they wait too. That is a note, unless nothing shows that the job got any further.
Detector openWait(CauseId cause, Sign sign, const char* title, const Signs& ended = {}) {
  return {cause, [=](const Evidence& evidence) -> Candidates {
            if (!evidence.logs || evidence.plan || hasAny(*evidence.logs, ended)) return {};
            Candidates found = suspect(*evidence.logs, {sign}, Odds::Unknown, title);
            for (Candidate& candidate : found) {
              candidate.untested = !showsSuccess(evidence) && !showsFailure(*evidence.logs);
              candidate.severity = candidate.untested ? Severity::Warning : Severity::Info;
            }
            return yielding(found, Yields::ToAnyFault);
          }};
}

}  // namespace
}  // namespace logs

Detectors libraryWaitDetectors() {
  using logs::openWait;
  Detectors detectors{
      logs::inAnalysis("deepep-timeout", logs::deepEpTimeout),
      openWait("master-unreachable", "master-awaited", "ranks timed out connecting to MASTER_ADDR, and tried again"),
      openWait("master-gone", "store-closed",
               "the store on rank 0's host closed while ranks still ran, as it can at exit"),
      openWait("ray-unschedulable", "ray-awaited", "Ray waited for GPUs that the cluster did not have free"),
      openWait("engine-timeout", "workers-awaited",
               "vLLM waited long for a worker, as it does while one compiles or hangs"),
      openWait("rank-absent", "xla-awaited", "XLA waited long for a device's thread at a collective", {"xla-went-on"})};
  for (const logs::FailedWait& row : logs::failedWaits()) {
    detectors.push_back(
        logs::inAnalysis(row.cause, [&row](const LogFacts& facts) { return logs::suspectOfWait(row, facts); }));
  }
  return detectors;
}

}  // namespace ncclprobe::diagnosis
