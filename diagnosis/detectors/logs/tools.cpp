// What nvidia-smi, Fabric Manager and the kernel say about a host. A part that still works is only a warning.
#include <fmt/core.h>

#include <utility>

#include "base/text.hpp"
#include "diagnosis/detector.hpp"
#include "diagnosis/detectors/logs/reading.hpp"
#include "diagnosis/next_commands.hpp"

namespace ncclprobe::diagnosis {
namespace logs {
namespace {

std::vector<std::string> partsOf(const LogFacts& logs, Sign sign) {
  const auto parts = logs.parts.find(std::string(sign.name()));
  return parts == logs.parts.end() ? std::vector<std::string>{} : parts->second;
}

/// Makes a warning that names the parts, each a `noun`, that the sign's lines are about.
Candidates degraded(const LogFacts& logs, Sign sign, const std::string& title, const char* fix = "",
                    const char* noun = "GPU") {
  const std::vector<std::string> parts = partsOf(logs, sign);
  const std::string named = fmt::format(" ({}{} {})", noun, parts.size() > 1 ? "s" : "", describeList(parts, 2));
  Candidates findings = asWarnings(blame(logs, {sign}, Confidence::Likely, parts.empty() ? title : title + named));
  for (Candidate& finding : findings) {
    finding.fix = fix;
    finding.basis = Basis::HostFacts;
  }
  return findings;
}

/// Beside a failure that nothing else explains, a degraded part is a suspect.
Candidates suspectedIfTroubled(const LogFacts& logs, Candidates findings) {
  if (!troubled(logs)) return findings;
  for (Candidate& finding : findings) {
    finding.otherwise = std::exchange(finding.severity, Severity::Error);
    finding.confidence = Confidence::Suspect;
    finding.yields = Yields::ToAnyFault;
    finding.settle = kProbeHost;
  }
  return findings;
}

Candidates asNotes(Candidates findings) {
  for (Candidate& finding : findings) finding.severity = Severity::Info;
  return findings;
}

Candidates allOf(std::initializer_list<Candidates> lists) {
  Candidates all;
  for (const Candidates& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

Candidates throttled(const LogFacts& logs) {
  const Candidates explained = allOf(
      {degraded(logs, "power-brake", "the host's power brake slows GPUs down",
                "check the host's power supplies and their cables, and its BMC's event log and firmware"),
       degraded(logs, "thermal-slowdown", "GPUs are too hot, and slow down",
                "check the fans, the airflow and the heat sinks; nvidia-smi -q -d TEMPERATURE shows the limits")});
  return explained.empty() ? degraded(logs, "hardware-slowdown", "a hardware slowdown cuts GPUs' clocks") : explained;
}

Candidates wornHardware(const LogFacts& logs) {
  constexpr auto kReplace = "have the GPU replaced; send nvidia-bug-report.sh to the vendor";
  constexpr auto kReset = "when no job uses the GPU, reset it (nvidia-smi -r) or reboot";
  const Candidates findings = allOf(
      {degraded(logs, "remap-failed", "a bad row of a GPU's memory could not be remapped", kReplace),
       degraded(logs, "memory-worn", "a GPU's memory has had more errors than its maker allows", kReplace),
       degraded(logs, "remap-pending", "a bad row or page of a GPU's memory waits for a reset to be remapped", kReset),
       degraded(logs, "reset-needed", "the driver says that a GPU needs a reset", kReset),
       degraded(logs, "switch-nonfatal", "an NVSwitch has logged non-fatal errors",
                "see whether they come again; if they do, or come with failures, tell the vendor", "SXid")});
  return allOf({suspectedIfTroubled(logs, findings),
                asNotes(degraded(logs, "switch-corrected", "an NVSwitch has logged errors that do no harm",
                                 "none needed", "SXid"))});
}

/// The GPU works on, but the processes that used the bad memory get a CUDA error.
Candidates containedError(const LogFacts& logs) {
  Candidates findings =
      degraded(logs, "xid-contained", "a GPU's memory error ended the processes that used it (Xid 94)",
               "start the job again, and reset the GPU when it is free; if it comes back, replace it");
  for (Candidate& finding : findings) {
    if (!troubled(logs)) continue;
    finding.severity = Severity::Error;
    finding.basis = Basis::HardwareError;
  }
  return findings;
}

Candidates fabricManagerState(const LogFacts& logs) {
  const bool needed = hasAny(logs, {"not-initialized", "nvls-bind", "nvls-cuda"});
  if (has(logs, "no-switches") && !needed) {
    return asNotes(degraded(logs, "no-switches", "Fabric Manager finds no NVSwitch, and so has nothing to do",
                            "none needed, unless this host should show NVSwitches in lspci"));
  }
  const Candidates aborted =
      degraded(logs, "fabric-manager-aborted", "Fabric Manager gave up setting up the NVSwitches",
               "compare the GPUs and NVSwitches in lspci with those that the host should have, and reboot");
  Candidates findings =
      allOf({aborted,
             degraded(logs, "fabric-manager-version", "Fabric Manager cannot start: its version is not the driver's",
                      "install nvidia-fabricmanager in exactly the driver's version, and start it"),
             degraded(logs, "fabric-manager-down",
                      "Fabric Manager is not running, which CUDA needs on a host with NVSwitches",
                      "read journalctl -u nvidia-fabricmanager and /var/log/fabricmanager.log, and start it")});
  for (Candidate& finding : findings) {
    if (!needed && aborted.empty()) continue;
    finding.severity = Severity::Error;
    finding.basis = Basis::HardwareError;
  }
  if (!findings.empty()) return findings;
  return suspectedIfTroubled(logs, degraded(logs, "fabric-unready", "the NVLink fabric is not ready"));
}

Candidates segfault(const LogFacts& logs) {
  const bool ofJob = has(logs, "segfault");
  const Sign sign = ofJob ? Sign("segfault") : Sign("other-segfault");
  const std::vector<std::string> libraries = partsOf(logs, sign);
  Candidates findings =
      blame(logs, {sign}, Confidence::Likely,
            fmt::format("the kernel logged a segfault or trap of a {}process{}{}", ofJob ? "" : "Python ",
                        libraries.empty() ? "" : " in ", describeList(libraries, 2)));
  const bool inNccl =
      std::ranges::any_of(libraries, [](const std::string& name) { return name.starts_with("libnccl"); });
  for (Candidate& finding : findings) {
    finding.fix = inNccl ? "try a newer NCCL, and see that no communicator is used after its abort; take a backtrace "
                           "from a core dump"
                         : "see whether its time and pid are the job's, and take a backtrace from a core dump";
  }
  return ofJob ? findings : suspectedIfTroubled(logs, asNotes(findings));
}

}  // namespace
}  // namespace logs

Detectors toolDetectors() {
  return {logs::inAnalysis("gpu-throttled", logs::throttled), logs::inAnalysis("gpu-hardware", logs::wornHardware),
          logs::inAnalysis("gpu-hardware", logs::containedError),
          logs::inAnalysis("fabric-manager", logs::fabricManagerState),
          logs::inAnalysis("rank-crashed", logs::segfault)};
}

}  // namespace ncclprobe::diagnosis
