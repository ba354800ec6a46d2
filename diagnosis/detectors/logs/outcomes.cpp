// Slow paths, and what the input shows where no cause fits.
#include <fmt/core.h>

#include "base/text.hpp"
#include "diagnosis/detector.hpp"
#include "diagnosis/detectors/logs/reading.hpp"
#include "diagnosis/next_commands.hpp"

namespace ncclprobe::diagnosis {
namespace logs {
namespace {

using enum Confidence;

bool userChose(const LogFacts& logs, std::initializer_list<const char*> variables) {
  return std::ranges::any_of(variables, [&](const char* variable) {
    return logs.settings.contains(variable) &&
           !(contains(variable, "DISABLE") && logs.settings.at(variable).contains("0"));
  });
}

Candidates tcpFallback(const LogFacts& logs) {
  const bool sockets =
      logs.values(Trait::Network).contains("Socket") || logs.values(Trait::Transport).contains("NET/Socket");
  if (!sockets || !spansHosts(logs) || userChose(logs, {"NCCL_IB_DISABLE", "NCCL_NET"})) return {};
  if (has(logs, "ip-over-ib")) {
    return asWarnings(quoting(blame(logs, {"no-verbs", "no-ib-device"}, Likely,
                                    "NCCL uses TCP although the hosts have InfiniBand", Blames::Host),
                              logs.values(Trait::Interface)));
  }
  Candidates findings = blame(logs, {"no-verbs"}, Suspect,
                              "libibverbs is missing, so NCCL uses TCP: slow, if the hosts have InfiniBand or RoCE");
  for (Candidate& finding : findings) finding.severity = Severity::Info;
  return findings;
}

Candidates gdrMissing(const LogFacts& logs) {
  const Values& transports = logs.values(Trait::Transport);
  if (!transports.contains("NET/IB") || transports.contains("NET/GDRDMA") || has(logs, "gdr-available") ||
      hasGeForce(logs) || userChose(logs, {"NCCL_NET_GDR_LEVEL"})) {
    return {};
  }
  return {{.severity = Severity::Warning,
           .confidence = has(logs, "gdr-off") ? Likely : Suspect,
           .title = "no channel uses GPUDirect RDMA, so network traffic is staged through host memory",
           .evidence = {describe(transports.at("NET/IB").first)},
           .settle = kProbeJob,
           .basis = Basis::Circumstance}};
}

Candidates cpuBinding(const LogFacts& logs) {
  return asWarnings(suspect(logs, {"narrow-affinity"}, Odds::Unknown,
                            "a rank is bound to one core, which can slow NCCL's proxy threads"));
}

Candidates pcieNarrow(const LogFacts& logs) {
  return asWarnings(blame(logs, {"narrow-pcie"}, Likely, "a GPU's PCIe link has fewer lanes than it can have"));
}

Candidates nonfatalXid(const LogFacts& logs) {
  const Sighting* line = find(logs, "xid-nonfatal");
  if (line == nullptr) return {};
  Candidate finding = note("the driver logged a non-fatal NVLink error", {describe(line->first)});
  finding.fix = "none needed, unless it comes again and again or jobs fail";
  return {finding};
}

Candidates dataCorrupt(const LogFacts& logs) {
  return yielding(blame(logs, {"wrong-results"}, Proven, "a collective gave wrong data"), Yields::ToAnyFault);
}

Candidates ncclHang(const LogFacts& logs) {
  const auto stall = stallOf(logs);
  if (!stall) return {};
  return yielding(
      suspectForStall(logs, *stall, Odds::Unknown, "NCCL may hang for a reason that this input does not show"),
      Yields::ToAnyFault);
}

/// Quotes an error that no other detector knows. It leads if it came first: what follows is then likely to be its
/// fallout.
Candidates ncclError(const LogFacts& logs) {
  const Sighting* fault = firstFault(logs);
  const bool unknown = fault != nullptr && fault == find(logs, "unknown-warning");
  const bool failed = hasAny(
      logs, {"failure", "fallout", "crash", "exited", "timeout", "ras-error", "connect-refused", "error-returned"});
  const Sighting* line = fault != nullptr ? fault : earliest(logs, {"failure", "ras-error", "diag-note"});
  if (line == nullptr) return {};
  Candidate finding{.confidence = Likely,
                    .title = "NCCL or CUDA reports an error whose cause this input does not show",
                    .evidence = {describe(line->first)},
                    .settle = probeCommandFor(logs),
                    .yields = unknown && failed && !ncclMayBeTooOld(logs) ? Yields::ToAnyFault : Yields::ToAnyError,
                    .basis = Basis::Outcome};
  if (const Sighting* chain = find(logs, "error-returned"); chain != nullptr && unknown) {
    const std::string& text = line->first.text;
    const std::string message = text.substr(std::min(text.find("NCCL WARN "), text.size()));
    finding.title = "a call to NCCL failed after this warning: " + message;
    finding.evidence.push_back(describe(chain->first));
  }
  if (failed) {
    finding.ranks = line->ranks;
    finding.hosts = line->hosts;
  }
  if (!has(logs, "nccl-line"))
    finding.fix = "run the job again with NCCL_DEBUG=INFO, and analyze the output of all ranks";
  if (line == find(logs, "own-verdict")) {
    finding.title = "ncclprobe itself reported a failure in this log";
    finding.fix = "follow the verdict at that line, or give analyze the report that it names";
    finding.settle.clear();
  }
  if (!failed && (unknown || line == find(logs, "diag-note"))) {
    const bool finished = logs.timeline.finish || has(logs, "closed") || has(logs, "test-passed");
    finding.severity = finished ? Severity::Info : Severity::Warning;
    finding.title = "NCCL printed a warning that ncclprobe does not know, and no failure follows it here";
    finding.untested = !finished && !has(logs, "init-done") && logs.timeline.steps == 0;
  }
  return {finding};
}

Candidates nothingRecognised(const Evidence& evidence) {
  if (!evidence.logs || evidence.plan || showsSuccess(evidence) || showsFailure(*evidence.logs)) return {};
  const LogFacts& logs = *evidence.logs;
  Candidate finding{
      .severity = Severity::Warning,
      .confidence = Proven,
      .evidence = {fmt::format("read {} from {}", counted(logs.lines, "line"), counted(logs.texts, "file"))},
      .settle = kProbeHost,
      .untested = true,
      .yields = Yields::ToAnyWarning};
  finding.title = logs.signs.empty() && logs.traits.empty()
                      ? "the input holds nothing that ncclprobe knows"
                      : "the input shows no fault, but no working communication either";
  return {finding};
}

/// A hang prints nothing, so a log without an end looks the same as that of a job that ran well.
Candidates endNotShown(const LogFacts& logs) {
  if (logs.timeline.finish || hasAny(logs, {"closed", "test-passed", "exited", "interrupted"})) return {};
  if (const std::optional<Quote>& step = logs.timeline.last_step) {
    return {
        {.severity = Severity::Info,
         .confidence = Suspect,
         .title = "the job was making steps, but the input does not show its end: if it then hung, run ncclprobe there",
         .evidence = {"the last step is " + describe(*step)},
         .settle = probeCommandFor(logs),
         .yields = Yields::ToAnyWarning}};
  }
  const Sighting* last = earliest(logs, {"connected", "init-done", "ras-running", "serving"});
  if (last == nullptr) return {};
  return {{.severity = Severity::Info,
           .confidence = Suspect,
           .title = fmt::format(
               "the input does not show the job's end, and a hang prints nothing: if it hung, {}run ncclprobe there",
               anyValueHas(logs, Trait::Transport, "P2P") ? "suspect P2P and " : ""),
           .evidence = {describe(last->first)},
           .settle = probeCommandFor(logs),
           .yields = Yields::ToAnyWarning}};
}

}  // namespace
}  // namespace logs

Detectors logOutcomeDetectors() {
  return {logs::inAnalysis("tcp-fallback", logs::tcpFallback),  logs::inAnalysis("gdr-missing", logs::gdrMissing),
          logs::inAnalysis("cpu-binding", logs::cpuBinding),    logs::inAnalysis("pcie-narrow", logs::pcieNarrow),
          logs::inAnalysis("data-corrupt", logs::dataCorrupt),  logs::inAnalysis("nccl-hang", logs::ncclHang),
          logs::inAnalysis("nccl-error", logs::ncclError),      {"nothing-recognised", logs::nothingRecognised},
          logs::inAnalysis("end-not-shown", logs::endNotShown), logs::inAnalysis("gpu-hardware", logs::nonfatalXid)};
}

}  // namespace ncclprobe::diagnosis
