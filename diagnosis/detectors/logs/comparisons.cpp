// Causes that show when the lines of several ranks or programs are put side by side.
#include <fmt/core.h>

#include "diagnosis/detector.hpp"
#include "diagnosis/detectors/logs/reading.hpp"
#include "knowledge/settings.hpp"
#include "model/wording.hpp"

namespace ncclprobe::diagnosis {
namespace logs {
namespace {

using enum Confidence;

/// Names the culprits only where one value is rarer than all others.
Candidate difference(const LogFacts& logs, const std::string& subject, const Values& values) {
  Candidate finding{.severity = troubled(logs) ? Severity::Error : Severity::Warning,
                    .confidence = Likely,
                    .settle = probeCommandFor(logs)};
  std::vector<std::string> parts;
  const Sighting* rarest = &values.begin()->second;
  for (const auto& [value, sighting] : values) {
    const std::string who = sighting.ranks.empty() ? describeList(sighting.hosts) : describeRanks(sighting.ranks);
    parts.push_back(who.empty() ? value : fmt::format("{} on {}", value, who));
    if (sighting.first.line > 0) finding.evidence.push_back(describe(sighting.first));
    if (sighting.processes < rarest->processes) rarest = &sighting;
  }
  finding.title = fmt::format("{} differs between ranks: {}", subject, join(parts, "; "));
  const auto asRare = [&](const auto& entry) { return entry.second.processes == rarest->processes; };
  if (rarest->processes > 0 && std::ranges::count_if(values, asRare) == 1) {
    finding.ranks = rarest->ranks;
    finding.hosts = rarest->hosts;
  }
  if (const Sighting* fault = firstFault(logs))
    finding.evidence.insert(finding.evidence.begin(), describe(fault->first));
  return finding;
}

Candidates traitDiffers(const LogFacts& logs, Trait trait, const std::string& subject) {
  const Values& values = logs.values(trait);
  return values.size() > 1 ? Candidates{difference(logs, subject, values)} : Candidates{};
}

Candidates versionsDiffer(const LogFacts& logs) { return traitDiffers(logs, Trait::NcclVersion, "the NCCL version"); }
Candidates networksDiffer(const LogFacts& logs) { return traitDiffers(logs, Trait::Network, "the network"); }

void addPrintersTo(Sighting& all, const Sighting& more) {
  if (all.first.text.empty()) all.first = more.first;
  all.processes += more.processes;
  all.ranks.insert(all.ranks.end(), more.ranks.begin(), more.ranks.end());
  std::ranges::sort(all.ranks);
  for (const std::string& host : more.hosts) {
    if (std::ranges::count(all.hosts, host) == 0) all.hosts.push_back(host);
  }
}

/// Those who give a variable its default value and those who do not set it count as one.
Values valuesInEffect(const LogFacts& logs, const knowledge::Setting& row) {
  const std::string variable(row.variable);
  const std::vector<std::string> defaults = words(row.defaults);
  Values values;
  std::string usual;
  for (const auto& [value, sighting] : logs.settings.at(variable)) {
    const bool isDefault = std::ranges::count(defaults, value) > 0;
    if (isDefault && usual.empty()) usual = value;
    addPrintersTo(values[isDefault ? usual : value], sighting);
  }
  const auto unset = logs.unset.find(variable);
  if (unset == logs.unset.end() || row.read_late) return values;
  // A missing line proves little in an excerpt, unless the error is one that such a difference causes.
  if (unset->second.count > 0 || hasAny(logs, {"p2p-cuda", "shm-cuda", "bootstrap-truncated", "size-mismatch"}))
    addPrintersTo(values[usual.empty() ? "unset" : usual], unset->second);
  return values;
}

Candidates settingsDiffer(const LogFacts& logs) {
  const bool finished = hasAny(logs, {"closed", "test-passed"}) && !troubled(logs);
  Candidates findings;
  for (const knowledge::Setting& row : knowledge::settings()) {
    const std::string variable(row.variable);
    if (row.agreement != knowledge::Agreement::Logged || !logs.settings.contains(variable)) continue;
    const Values values = valuesInEffect(logs, row);
    if (values.size() < 2) continue;
    findings.push_back(difference(logs, variable, values));
    // The job did well, and the line may only have been lost.
    if (finished && values.size() == 2 && values.contains("unset")) findings.back().severity = Severity::Info;
  }
  return findings;
}

Candidates unreachableInterface(const LogFacts& logs) {
  Values local = logs.values(Trait::Interface);
  std::erase_if(local, [](const auto& entry) {
    constexpr std::array kLocal{"docker", "veth", "br-", "virbr", "cni", "cali"};
    const std::string& name = entry.first;
    return name != "lo" && !contains(name, "link-local") &&
           std::ranges::none_of(kLocal, [&](const char* start) { return name.starts_with(start); });
  });
  if (local.empty() || logs.hosts.size() < 2) return {};
  const std::string title =
      fmt::format("NCCL chose the interface {}, which other hosts cannot reach", local.begin()->first);
  Candidates findings = blame(logs, {"connect-refused", "connect-blocked", "bad-address-family"}, Likely, title);
  if (const auto stall = stallOf(logs); stall && stall->in_init)
    findings = suspectForStall(logs, *stall, Odds::High, title);
  for (Candidate& finding : findings) {
    finding.hosts = local.begin()->second.hosts;
    finding.place = 0;  // The logs name the interface, so it goes before the whole table of suspects.
  }
  return quoting(findings, local);
}

Candidates forcedLl128(const LogFacts& logs) {
  if (!logs.settings.contains("NCCL_PROTO")) return {};
  const Values& values = logs.settings.at("NCCL_PROTO");
  const bool forced =
      std::ranges::any_of(values, [](const auto& entry) { return knowledge::forcesLl128(entry.first); });
  return forced ? quoting(blame(logs, {"wrong-results"}, Likely,
                                "a collective gave wrong data, and NCCL_PROTO forces LL128 on"),
                          values)
                : Candidates{};
}

/// Whether the driver is older than the CUDA in use needs. Returns nothing if the text does not tell.
std::optional<bool> driverIsOld(const LogFacts& logs) {
  const int needed = versionOf(logs, Trait::CudaToolkit) / 10000;
  const int driver = versionOf(logs, Trait::Driver) / 10000;
  const int offered = versionOf(logs, Trait::CudaOfDriver) / 10000;
  // libcuda has answered, so it is not missing.
  if (offered > 0 && (offered < needed || has(logs, "nccl-line"))) return true;
  if (!has(logs, "cuda-error-35")) return true;
  if (driver == 0 || needed == 0) return std::nullopt;
  return driver < (needed >= 13 ? 580 : needed == 12 ? 525 : 450);
}

Candidates withVersions(const LogFacts& logs, Candidates findings) {
  for (Trait trait : {Trait::Driver, Trait::CudaOfDriver, Trait::CudaToolkit})
    findings = quoting(findings, logs.values(trait));
  return findings;
}

Candidates driverTooOld(const LogFacts& logs) {
  const auto old = driverIsOld(logs);
  if (old == false) return {};
  const Values& drivers = logs.values(Trait::Driver);
  const std::string title =
      (drivers.empty() ? "the driver" : "driver " + drivers.begin()->first) + " is too old for the CUDA in use";
  return withVersions(logs,
                      old ? blame(logs, {"driver-insufficient"}, Likely, title, Blames::Host)
                          : suspect(logs, {"driver-insufficient"}, Odds::Fair, "CUDA error 35: perhaps " + title));
}

Candidates driverLibraryMissing(const LogFacts& logs) {
  const auto old = driverIsOld(logs);
  if (old == true) return {};
  if (!old)
    return suspect(logs, {"driver-insufficient"}, has(logs, "smi-missing") ? Odds::High : Odds::Low,
                   "CUDA error 35: the driver's libraries may not be in the container");
  return withVersions(logs,
                      blame(logs, {"driver-insufficient"}, Likely,
                            "the driver is new enough, but its libraries are not in the container", Blames::Host));
}

Candidates mig(const LogFacts& logs) {
  const Sighting* effect = earliest(logs, {"one-device", "duplicate-gpu", "bad-ordinal", "no-device"});
  if (effect == nullptr)
    return asWarnings(blame(logs, {"mig-on"}, Likely, "MIG is on, and NCCL does not support MIG devices"));
  Candidates findings =
      blame(logs, {"mig-on"}, Likely, "MIG is on, so with a driver before R570 a process sees only one device");
  for (Candidate& finding : findings) {
    finding.evidence.push_back(describe(effect->first));
    finding.explains = "duplicate-gpu"_cause;
  }
  return findings;
}

Candidates gpusHidden(const LogFacts& logs) {
  Candidates findings =
      blame(logs, {"bad-ordinal"}, Likely, "a process asked for a GPU that it cannot see", Blames::Rank);
  for (Candidate& finding : findings) finding.ruled_out_by = {"mig"};
  return findings;
}

Candidates noGpu(const LogFacts& logs) {
  return yielding(blame(logs, {"no-device"}, Likely, "a process sees no GPU", Blames::Rank), Yields::ToObservedFault);
}

Candidates iommuFault(const LogFacts& logs) {
  if (!has(logs, "iommu-fault-on-gpu"))
    return suspect(logs, {"iommu-fault"}, Odds::Fair,
                   "the IOMMU rejects a device's transfers; see whether it is a GPU or a network card");
  return blame(logs, {"iommu-fault"}, Likely, "the IOMMU rejects a GPU's transfers");
}

template <typename Test>
Candidates aboutCopies(const LogFacts& logs, Candidate finding, Test test) {
  std::vector<std::string> pairs;
  bool ranks = false;
  for (const PeerCopy& copy : logs.copies) {
    if (!test(copy)) continue;
    finding.links.push_back(copy.link);
    ranks |= copy.between_ranks;
    const std::string pair = fmt::format("{}-{}", std::ranges::min(copy.link), std::ranges::max(copy.link));
    if (std::ranges::count(pairs, pair) > 0) continue;
    pairs.push_back(pair);
    if (!copy.wrong)
      finding.evidence.push_back(fmt::format("{}:{}: {} GB/s from {} to {} with P2P, {} without", copy.quote.file,
                                             copy.quote.line, copy.direct_gbps, copy.link[0], copy.link[1],
                                             copy.staged_gbps));
  }
  if (!pairs.empty()) finding.title += fmt::format(" ({} {})", ranks ? "ranks" : "GPUs", describeList(pairs));
  return {finding};
}

Candidates peerDataWrong(const LogFacts& logs) {
  const Candidates findings = blame(logs, {"peer-data-wrong"}, Proven, "peer copies deliver wrong data");
  return findings.empty() ? findings
                          : aboutCopies(logs, findings.front(), [](const PeerCopy& copy) { return copy.wrong; });
}

Candidates peerCopiesSlow(const LogFacts& logs) {
  const auto slow = [](const PeerCopy& copy) { return !copy.wrong && 2 * copy.direct_gbps < copy.staged_gbps; };
  if (std::ranges::none_of(logs.copies, slow)) return {};
  return aboutCopies(logs,
                     {.severity = Severity::Warning,
                      .confidence = Proven,
                      .title = "peer copies are slower than copies through host memory"},
                     slow);
}

}  // namespace
}  // namespace logs

Detectors comparisonDetectors() {
  return {logs::inAnalysis("nccl-version-differs", logs::versionsDiffer),
          logs::inAnalysis("network-differs", logs::networksDiffer),
          logs::inAnalysis("settings-differ", logs::settingsDiffer),
          logs::inAnalysis("socket-interface", logs::unreachableInterface),
          logs::inAnalysis("ll128", logs::forcedLl128),
          logs::inAnalysis("driver-too-old", logs::driverTooOld),
          logs::inAnalysis("driver-library-missing", logs::driverLibraryMissing),
          logs::inAnalysis("mig", logs::mig),
          logs::inAnalysis("gpus-hidden", logs::gpusHidden),
          logs::inAnalysis("no-gpu", logs::noGpu),
          logs::inAnalysis("acs-iommu", logs::iommuFault),
          logs::inAnalysis("p2p-broken", logs::peerDataWrong),
          logs::inAnalysis("p2p-slow", logs::peerCopiesSlow)};
}

}  // namespace ncclprobe::diagnosis
