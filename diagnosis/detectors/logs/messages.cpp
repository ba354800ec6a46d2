// Causes that one message shows.
#include <set>

#include "diagnosis/detector.hpp"
#include "diagnosis/detectors/logs/reading.hpp"

namespace ncclprobe::diagnosis {
namespace logs {
namespace {

struct Message {
  CauseId cause;
  Signs signs;
  Confidence confidence;
  Blames whom;
  const char* title;
  bool (*when)(const LogFacts&) = nullptr;
  Values (*quotes)(const LogFacts&) = nullptr;
  Signs fatal_after;     ///< If there are any, the cause is only a warning unless the logs show one of these.
  bool in_probe = true;  ///< It also counts in the logs of the probe's own workers.
  Basis basis = Basis::LogMessage;
};

bool nicWasUsedDirectly(const LogFacts& logs) {
  return anyValueHas(logs, Trait::Transport, "GDRDMA") || has(logs, "vendor-error-81");
}

Values interfaceFilters(const LogFacts& logs) {
  const auto setting = logs.settings.find("NCCL_SOCKET_IFNAME");
  return setting == logs.settings.end() ? Values{} : setting->second;
}

/// Of several rows for one cause, a later one counts only for another host or another kind of hardware error.
// NOLINTNEXTLINE(readability-function-size): it is one table.
const std::vector<Message>& messages() {
  using enum Confidence;
  using enum Blames;
  // clang-format off
  static const std::vector<Message> kMessages{
      {"duplicate-gpu", {"duplicate-gpu"}, Proven, Host, "two ranks use the same GPU"},
      {.cause = "nccl-version-differs", .signs = {"version-mismatch"}, .confidence = Proven, .whom = Nobody,
       .title = "ranks load different NCCL versions", .quotes = valuesOf<Trait::NcclVersion>},
      {.cause = "nccl-misuse", .signs = {"rank-numbering"}, .confidence = Proven, .whom = Nobody,
       .title = "ranks disagree on their number, or two have the same rank", .in_probe = false},
      {.cause = "nccl-misuse", .signs = {"unpolled"}, .confidence = Proven, .whom = Rank,
       .title = "a non-blocking communicator was used before its last call ended", .in_probe = false},
      {.cause = "socket-interface", .signs = {"no-interface"}, .confidence = Proven, .whom = Rank,
       .title = "no network interface matches NCCL_SOCKET_IFNAME", .quotes = interfaceFilters},
      {"bad-setting", {"bad-setting"}, Likely, Nobody, "NCCL cannot use a setting, most often NCCL_ALGO or NCCL_PROTO"},
      {"bad-setting", {"network-missing"}, Likely, Host, "the network that NCCL_NET names is not available"},
      {"bad-setting", {"ib-mixed-ports"}, Likely, Nobody,
       "InfiniBand and RoCE ports are mixed; choose one kind with NCCL_IB_HCA"},
      {.cause = "network-differs", .signs = {"network-type"}, .confidence = Likely, .whom = Nobody,
       .title = "some ranks use sockets and others InfiniBand", .quotes = valuesOf<Trait::Network>},
      {"shm-too-small", {"shm-full"}, Proven, Host, "/dev/shm is too small for NCCL"},
      {"open-files", {"open-files"}, Proven, Host, "NCCL reached the limit on open files"},
      {"locked-memory", {"ib-register"}, Likely, Host, "InfiniBand cannot pin memory: the memlock limit is too low",
       [](const LogFacts& logs) { return has(logs, "pin-refused"); }},
      {"gpu-out-of-memory", {"out-of-memory"}, Likely, Rank, "a GPU ran out of memory"},
      {.cause = "gpu-hardware", .signs = {"gpu-lost", "xid-hardware"}, .confidence = Likely, .whom = Host,
       .title = "a GPU is lost or has a hardware fault", .basis = Basis::HardwareError},
      {.cause = "gpu-hardware", .signs = {"xid-nvlink", "nvlink-down", "switch-fault"}, .confidence = Likely,
       .whom = Host, .title = "an NVLink or NVSwitch has a hardware fault", .basis = Basis::HardwareError},
      {.cause = "gpu-hardware", .signs = {"ecc"}, .confidence = Likely, .whom = Host,
       .title = "a GPU has uncorrectable memory errors", .basis = Basis::HardwareError},
      {"fabric-manager", {"not-initialized"}, Likely, Host,
       "CUDA is not ready (error 802): Fabric Manager is not running"},
      {"fabric-manager", {"nvls-bind"}, Likely, Host,
       "NVLS cannot bind its memory: Fabric Manager or an NVSwitch has faulted"},
      {"imex-channel", {"imex"}, Likely, Host, "multi-node NVLink is present, but its IMEX channel does not work"},
      {"driver-mismatch", {"driver-mismatch"}, Likely, Host, "the driver's libraries do not match its kernel module"},
      {.cause = "driver-unusable", .signs = {"driver-down"}, .confidence = Likely, .whom = Host,
       .title = "the NVIDIA driver is not loaded", .in_probe = false},
      {"driver-library-missing", {"driver-library", "nvml-missing"}, Likely, Host,
       "the driver's libraries are missing, or cannot reach the GPUs"},
      {"nccl-too-old", {"no-kernel-image"}, Likely, Host, "NCCL or the framework was built without code for this GPU"},
      {"compute-mode", {"device-busy"}, Likely, Rank, "a GPU is busy or in exclusive mode (CUDA error 46)"},
      {.cause = "peers-hidden", .signs = {"peer-hidden"}, .confidence = Likely, .whom = Host,
       .title = "a rank cannot see the other GPUs of its host", .fatal_after = {"failure", "fallout", "exited"}},
      {.cause = "ib-link", .signs = {"ib-port-down"}, .confidence = Likely, .whom = Host,
       .title = "an InfiniBand or RoCE link went down",
       .fatal_after = {"ib-retries", "ib-other", "timeout", "failure", "fallout", "interrupted"}},
      {"acs-iommu-nic", {"ib-protection"}, Likely, Nobody,
       "the NIC may not reach GPU memory: ACS or the IOMMU blocks GPUDirect RDMA", nicWasUsedDirectly},
      {"firewall", {"efa-unresponsive"}, Likely, Nobody,
       "EFA gets no answer: the security group, a firewall, must allow all traffic to and from itself"},
      {.cause = "mixed-libraries", .signs = {"library-clash"}, .confidence = Likely, .whom = Nobody,
       .title = "CUDA, cuDNN or NCCL libraries of different versions are mixed", .in_probe = false},
  };
  // clang-format on
  return kMessages;
}

Candidates messageAbout(CauseId cause, const Evidence& evidence) {
  if (!evidence.logs) return {};
  const LogFacts& logs = *evidence.logs;
  const Evidence* probe = evidence.plan ? &evidence : nullptr;
  Candidates all;
  std::set<std::string> named;
  for (const Message& row : messages()) {
    if (row.cause != cause || (probe != nullptr && !row.in_probe) || (row.when != nullptr && !row.when(logs))) continue;
    Candidates found = blame(logs, row.signs, row.confidence, row.title, row.whom, probe);
    if (found.empty()) continue;
    Candidate& candidate = found.front();
    const size_t namedBefore = named.size();
    named.insert(candidate.hosts.begin(), candidate.hosts.end());
    if (!all.empty() && named.size() == namedBefore && row.basis != Basis::HardwareError) continue;
    candidate.basis = row.basis;
    if (!row.fatal_after.empty() && !hasAny(logs, row.fatal_after)) candidate.severity = Severity::Warning;
    // In the probe, a message explains the failure that the trial showed.
    if (const Trial* failure = evidence.firstFailure()) {
      candidate.basis = Basis::WorkerLog;
      candidate.explains = failure->outcome == Outcome::Hang ? "nccl-hang"_cause : "nccl-error"_cause;
    }
    all.push_back(row.quotes == nullptr ? candidate : quoting(found, row.quotes(logs)).front());
  }
  return all;
}

}  // namespace
}  // namespace logs

Detectors messageDetectors() {
  Detectors detectors;
  for (const logs::Message& row : logs::messages()) {
    if (std::ranges::count(detectors, row.cause, &Detector::cause) > 0) continue;
    detectors.push_back(
        {row.cause, [&row](const Evidence& evidence) { return logs::messageAbout(row.cause, evidence); }});
  }
  return detectors;
}

}  // namespace ncclprobe::diagnosis
