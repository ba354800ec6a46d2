#include "diagnosis/detectors/logs/reading.hpp"

#include <fmt/core.h>

#include "diagnosis/next_commands.hpp"
#include "model/wording.hpp"

namespace ncclprobe::diagnosis::logs {
namespace {

std::vector<const Sighting*> faults(const LogFacts& logs) {
  std::vector<const Sighting*> found;
  for (Sign sign : Sign::all()) {
    if (sign.isFault() && has(logs, sign)) found.push_back(find(logs, sign));
  }
  return found;
}

/// Only whole words count, because the Quadro RTX 5000 and the RTX 5000 Ada are older than the GeForce RTX 50 series.
bool isBlackwell(std::string model) {
  std::ranges::replace(model, '-', ' ');
  model = " " + model + " ";
  constexpr std::array kModels{" Blackwell ", " RTX PRO ",  " B100 ",     " B200 ",     " B300 ",
                               " GB10 ",      " GB200 ",    " GB300 ",    " RTX 5050 ", " RTX 5060 ",
                               " RTX 5070 ",  " RTX 5080 ", " RTX 5090 ", " RTX 5090D "};
  return std::ranges::any_of(kModels, [&](const char* name) { return contains(model, name); });
}

/// Ranks that exit one by one make their peers warn, so after steps such warnings alone are no failure. After the
/// last step, neither are such errors.
bool lostPeerForGood(const LogFacts& logs) {
  const Sighting* lost = find(logs, "fallout");
  const std::optional<Quote>& finish = logs.timeline.finish;
  if (lost == nullptr || (finish && finish->file == lost->first.file && precedes(*finish, lost->first))) return false;
  return logs.timeline.steps == 0 || lostPeerWithError(logs);
}

/// Adds the hosts, and perhaps the ranks, that printed the line. Returns whether any of them is new.
bool addPrinters(Candidate& finding, const Sighting& line, Blames whom, const Evidence* probe) {
  const size_t before = finding.hosts.size() + finding.ranks.size();
  const auto addTo = [](auto& known, const auto& more) {
    for (const auto& one : more) {
      if (std::ranges::count(known, one) == 0) known.push_back(one);
    }
  };
  addTo(finding.hosts, probe != nullptr ? probe->hostsOf(line.ranks) : line.hosts);
  if (whom == Blames::Rank) addTo(finding.ranks, line.ranks);
  return finding.hosts.size() + finding.ranks.size() > before;
}

}  // namespace

const Sighting* earliest(const LogFacts& logs, const Signs& signs) {
  const Sighting* first = nullptr;
  for (Sign sign : signs) {
    const Sighting* one = find(logs, sign);
    if (one != nullptr && (first == nullptr || precedes(one->first, first->first))) first = one;
  }
  return first;
}

const Sighting* firstFault(const LogFacts& logs) {
  const auto all = faults(logs);
  return all.empty() ? nullptr : *std::ranges::min_element(all, precedes, &Sighting::first);
}

bool hasKnownFault(const LogFacts& logs) {
  return std::ranges::any_of(faults(logs), [&](const Sighting* one) { return one != find(logs, "unknown-warning"); });
}

const Sighting* firstError(const LogFacts& logs) {
  const Sighting* fault = firstFault(logs);
  return fault != nullptr ? fault
                          : earliest(logs, {"failure", "crash", "timeout", "store-timeout", "fallout", "ras-error",
                                            "exception", "exited"});
}

bool standsBefore(const Sighting& one, const Sighting& other) {
  const bool comparable = one.first.file == other.first.file || (!one.first.time.empty() && !other.first.time.empty());
  return comparable && precedes(one.first, other.first);
}

int faultsBefore(const LogFacts& logs, const Quote& line) {
  const JobEvent* error = ownException(logs);
  const bool isError = error != nullptr && error->seen.first.order == line.order;
  const auto before = std::ranges::count_if(faults(logs), [&](const Sighting* fault) {
    // A fault in another file is no more likely to be the first than the exception is.
    return isError ? standsBefore(*fault, error->seen) : precedes(fault->first, line);
  });
  return static_cast<int>(before) +
         (error != nullptr && !error->secondary && precedes(error->seen.first, line) ? 1 : 0);
}

const JobEvent* ownException(const LogFacts& logs) {
  const JobEvent* first = nullptr;
  for (const JobEvent& event : logs.timeline.events) {
    if (event.sign != "exception") continue;
    if (first == nullptr ||
        (first->secondary == event.secondary ? precedes(event.seen.first, first->seen.first) : first->secondary))
      first = &event;
  }
  if (first == nullptr || first->explained) return nullptr;
  // Peers can report a rank's death before its own traceback comes out, so errors count only if no peer was lost.
  const Signs causes = has(logs, "fallout") ? Signs{"timeout", "store-timeout"}
                                            : Signs{"timeout", "store-timeout", "failure", "error-returned"};
  const auto cameFirst = [&](Sign sign) { return has(logs, sign) && standsBefore(*find(logs, sign), first->seen); };
  const auto killedFirst = [&](const JobEvent& event) {
    return event.sign == "crash" && event.name != "SIGABRT" && standsBefore(event.seen, first->seen);
  };
  return std::ranges::any_of(causes, cameFirst) || std::ranges::any_of(logs.timeline.events, killedFirst) ? nullptr
                                                                                                          : first;
}

bool lostPeerWithError(const LogFacts& logs) {
  return std::ranges::any_of(logs.timeline.events,
                             [](const JobEvent& event) { return event.sign == "fallout" && event.name != "warning"; });
}

bool anyValueHas(const LogFacts& logs, Trait trait, std::string_view text) {
  return std::ranges::any_of(logs.values(trait), [&](const auto& entry) { return contains(entry.first, text); });
}

bool spansHosts(const LogFacts& logs) { return logs.nodes > 1 || logs.hosts.size() > 1; }

const char* probeCommandFor(const LogFacts& logs) { return spansHosts(logs) ? kProbeJob : kProbeHost; }

bool hasGeForce(const LogFacts& logs) { return anyValueHas(logs, Trait::GpuModel, "GeForce"); }

int versionOf(const LogFacts& logs, Trait trait) {
  int highest = 0;
  for (const auto& [value, sighting] : logs.values(trait)) {
    std::vector<std::string> parts = split(value, '.');
    parts.resize(3);
    const auto part = [&](size_t index, int most) {
      return std::min<int>(parseNumber<uint16_t>(parts[index]).value_or(0), most);
    };
    highest = std::max(highest, part(0, 9999) * 10000 + part(1, 99) * 100 + part(2, 99));
  }
  return highest;
}

bool ncclMayBeTooOld(const LogFacts& logs) {
  constexpr int kFirstForBlackwell = 22605;
  const Values& architectures = logs.values(Trait::GpuArch);
  const bool blackwell = std::ranges::any_of(logs.values(Trait::GpuModel), isBlackwell, &Values::value_type::first) ||
                         architectures.contains("120") || architectures.contains("121");
  return blackwell && versionOf(logs, Trait::NcclVersion) < kFirstForBlackwell;
}

bool troubled(const LogFacts& logs) {
  return hasKnownFault(logs) || hasAny(logs, {"failure", "crash", "ras-error", "error-returned"}) ||
         lostPeerForGood(logs) || stallOf(logs);
}

bool showsFailure(const LogFacts& logs) {
  return troubled(logs) || logs.unresponsive || logs.behind ||
         hasAny(logs, {"timeout", "store-timeout", "exception", "exited"}) ||
         (has(logs, "mig-on") && has(logs, "one-device"));
}

bool showsSuccess(const Evidence& evidence) {
  const auto completedCall = [](const ProcessCalls& process) {
    return std::ranges::count(process.calls, CallState::Completed, &Call::state) > 0;
  };
  if (!evidence.logs) return false;
  if (evidence.calls && evidence.calls->attached) return !evidence.calls->samples.empty();
  return evidence.logs->timeline.steps > 0 || evidence.logs->timeline.finish ||
         hasAny(*evidence.logs, {"init-done", "connected", "closed", "test-passed", "test-row", "peer-test-passed",
                                 "ras-running", "serving"}) ||
         !evidence.logs->copies.empty() ||
         (evidence.calls && std::ranges::any_of(evidence.calls->processes, completedCall));
}

Candidates blame(const LogFacts& logs, const Signs& signs, Confidence confidence, const std::string& title, Blames whom,
                 const Evidence* probe) {
  const Sighting* line = earliest(logs, signs);
  if (line == nullptr) return {};
  Candidate finding{.confidence = confidence, .title = title, .evidence = {describe(line->first)}};
  finding.basis = Basis::LogMessage;
  finding.earlier_faults = faultsBefore(logs, line->first);
  if (whom != Blames::Nobody) {
    addPrinters(finding, *line, whom, probe);
    for (Sign sign : signs) {
      const Sighting* other = find(logs, sign);
      if (other != nullptr && addPrinters(finding, *other, whom, probe))
        finding.evidence.push_back(describe(other->first));
    }
    std::ranges::sort(finding.ranks);
  }
  // A process that died of the message is the first failure, whatever the cause is about.
  const auto raised = [&](const JobEvent& event) {
    return event.explained && event.seen.first.order == line->first.order;
  };
  if (whom != Blames::Nobody && std::ranges::any_of(logs.timeline.events, raised))
    addPrinters(finding, *line, Blames::Rank, probe);
  if (!finding.ranks.empty()) {
    const bool oneHost = probe == nullptr && finding.hosts.size() == 1;
    finding.title += " (" + describeRanks(finding.ranks) + (oneHost ? " on " + finding.hosts.front() : "") + ")";
  } else if (!finding.hosts.empty()) {
    finding.title += " (" + describeList(finding.hosts) + ")";
  }
  return {finding};
}

Candidates suspect(const LogFacts& logs, const Signs& signs, Odds odds, const std::string& title) {
  Candidates findings = blame(logs, signs, Confidence::Suspect, title);
  for (Candidate& finding : findings) {
    finding.odds = odds;
    finding.settle = has(logs, "connect-blocked") ? kProbeJob : probeCommandFor(logs);
  }
  return findings;
}

Candidates suspectForStall(const LogFacts& logs, const Stall& stall, Odds odds, const std::string& title) {
  const bool atRow = stall.shown_by == find(logs, "test-started") && logs.last_line;
  return {{.confidence = Confidence::Suspect,
           .title = title,
           .evidence = {stall.what, describe(atRow ? *logs.last_line : stall.shown_by->first)},
           .settle = stall.in_init && logs.nodes != 1 ? kProbeJob : probeCommandFor(logs),
           .odds = odds}};
}

Candidates quoting(Candidates findings, const Values& values) {
  for (Candidate& finding : findings) {
    for (const auto& [value, sighting] : values) {
      std::string line = describe(sighting.first);
      if (std::ranges::count(finding.evidence, line) == 0) finding.evidence.push_back(std::move(line));
    }
  }
  return findings;
}

Candidates yielding(Candidates findings, Yields yields) {
  for (Candidate& finding : findings) finding.yields = yields;
  return findings;
}

Detector inAnalysis(CauseId cause, std::function<Candidates(const LogFacts&)> detect) {
  return {cause, [detect = std::move(detect)](const Evidence& evidence) {
            return evidence.logs && !evidence.plan ? detect(*evidence.logs) : Candidates{};
          }};
}

Candidates asWarnings(Candidates findings) {
  for (Candidate& finding : findings) finding.severity = Severity::Warning;
  return findings;
}

}  // namespace ncclprobe::diagnosis::logs
