#include "diagnosis/detectors/logs/reading.hpp"

#include <fmt/core.h>

#include <ranges>

#include "model/wording.hpp"

namespace ncclprobe::diagnosis::logs {
namespace {

bool precedes(const Quote& one, const Quote& other) {
  const bool timed = !one.time.empty() && !other.time.empty() && one.time != other.time;
  return timed ? one.time < other.time : one.order < other.order;
}

std::vector<const Sighting*> faults(const LogFacts& logs) {
  std::vector<const Sighting*> found;
  for (Sign sign : Sign::all()) {
    if (sign.isFault() && has(logs, sign)) found.push_back(find(logs, sign));
  }
  return found;
}

uint64_t countOf(const LogFacts& logs, Sign sign) { return has(logs, sign) ? find(logs, sign)->count : 0; }

/// Only whole words count, because the Quadro RTX 5000 and the RTX 5000 Ada are older than the GeForce RTX 50 series.
bool isBlackwell(std::string model) {
  std::ranges::replace(model, '-', ' ');
  model = " " + model + " ";
  constexpr std::array kModels{" Blackwell ", " RTX PRO ",  " B100 ",     " B200 ",     " B300 ",
                               " GB10 ",      " GB200 ",    " GB300 ",    " RTX 5050 ", " RTX 5060 ",
                               " RTX 5070 ",  " RTX 5080 ", " RTX 5090 ", " RTX 5090D "};
  return std::ranges::any_of(kModels, [&](const char* name) { return contains(model, name); });
}

std::optional<Stall> stallOfTest(const LogFacts& logs) {
  const char* doubt = has(logs, "interrupted") ? "and was interrupted" : "(a hang, or a cut-off paste)";
  if (countOf(logs, "test-started") > countOf(logs, "test-passed") && !has(logs, "wrong-results")) {
    return Stall{
        false,
        fmt::format("the test stops {} {}", has(logs, "test-row") ? "partway" : "before its first result", doubt),
        find(logs, "test-started")};
  }
  if (has(logs, "peer-test-started") && !has(logs, "peer-test-passed") && !has(logs, "peer-data-wrong")) {
    return Stall{false, fmt::format("the peer copy test stops {}", doubt), find(logs, "peer-test-started")};
  }
  return std::nullopt;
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

const Sighting* firstError(const LogFacts& logs) {
  const Sighting* fault = firstFault(logs);
  return fault != nullptr ? fault
                          : earliest(logs, {"failure", "crash", "timeout", "store-timeout", "fallout", "ras-error"});
}

bool anyValueHas(const LogFacts& logs, Trait trait, std::string_view text) {
  return std::ranges::any_of(logs.values(trait), [&](const auto& entry) { return contains(entry.first, text); });
}

bool spansHosts(const LogFacts& logs) { return logs.nodes > 1 || logs.hosts.size() > 1; }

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

std::optional<Stall> stallOf(const LogFacts& logs) {
  const Sighting* fault = firstFault(logs);
  if (fault != nullptr && (faults(logs).size() > 1 || !has(logs, "unknown-warning"))) return std::nullopt;
  if (const Sighting* timeout = find(logs, "timeout")) {
    // A peer that was lost before the timeout has caused it.
    const Sighting* first = earliest(logs, {"fallout", "timeout"});
    if (first != timeout && first->first.file == timeout->first.file) return std::nullopt;
    return Stall{false, "a collective timed out", timeout};
  }
  if (has(logs, "store-timeout"))
    return Stall{true, "the ranks did not all meet at the start", find(logs, "store-timeout")};
  if (hasAny(logs, {"failure", "crash", "exited"}) && !has(logs, "interrupted")) return std::nullopt;
  const bool joined =
      hasAny(logs, {"init-done", "connected", "test-row", "test-passed"}) || !logs.values(Trait::Transport).empty();
  if (!joined && (has(logs, "init-started") ||
                  (has(logs, "nccl-line") && has(logs, "interrupted") && !has(logs, "test-started")))) {
    return Stall{true, "the log stops during NCCL's init (a hang, or a cut-off paste)",
                 find(logs, has(logs, "init-started") ? Sign("init-started") : Sign("interrupted"))};
  }
  if (auto stall = stallOfTest(logs)) return stall;
  if (!has(logs, "nccl-line") || has(logs, "closed") || has(logs, "test-passed")) return std::nullopt;
  if (has(logs, "ras-running"))
    return Stall{false, "the job is running, by RAS, and its logs stop without an error", find(logs, "ras-running")};
  if (has(logs, "interrupted"))
    return Stall{false, "the job was interrupted with no error, perhaps in a hang", find(logs, "interrupted")};
  return std::nullopt;
}

bool troubled(const LogFacts& logs) {
  const auto all = faults(logs);
  return std::ranges::any_of(all, [&](const Sighting* one) { return one != find(logs, "unknown-warning"); }) ||
         hasAny(logs, {"fallout", "failure", "crash", "ras-error"}) || stallOf(logs);
}

bool showsFailure(const LogFacts& logs) {
  return troubled(logs) || logs.unresponsive || logs.behind || has(logs, "timeout") ||
         (has(logs, "unknown-warning") && has(logs, "exited")) || (has(logs, "mig-on") && has(logs, "one-device"));
}

bool showsSuccess(const Evidence& evidence) {
  const auto completedCall = [](const ProcessCalls& process) {
    return std::ranges::count(process.calls, CallState::Completed, &Call::state) > 0;
  };
  if (!evidence.logs || has(*evidence.logs, "exited")) return false;
  return hasAny(*evidence.logs,
                {"init-done", "connected", "closed", "test-passed", "test-row", "peer-test-passed", "ras-running"}) ||
         !evidence.logs->copies.empty() ||
         (evidence.calls && std::ranges::any_of(evidence.calls->processes, completedCall));
}

Candidates blame(const LogFacts& logs, const Signs& signs, Confidence confidence, const std::string& title, Blames whom,
                 const Evidence* probe) {
  const Sighting* line = earliest(logs, signs);
  if (line == nullptr) return {};
  const auto before =
      std::ranges::count_if(faults(logs), [&](const Sighting* other) { return precedes(other->first, line->first); });
  Candidate finding{.confidence = confidence, .title = title, .evidence = {describe(line->first)}};
  finding.basis = Basis::LogMessage;
  finding.earlier_faults = static_cast<int>(before);
  if (whom != Blames::Nobody) {
    addPrinters(finding, *line, whom, probe);
    for (Sign sign : signs) {
      const Sighting* other = find(logs, sign);
      if (other != nullptr && addPrinters(finding, *other, whom, probe))
        finding.evidence.push_back(describe(other->first));
    }
    std::ranges::sort(finding.ranks);
  }
  if (!finding.ranks.empty()) {
    finding.title += " (" + describeRanks(finding.ranks) + ")";
  } else if (!finding.hosts.empty()) {
    finding.title += " (" + describeList(finding.hosts) + ")";
  }
  return {finding};
}

Candidates suspect(const LogFacts& logs, const Signs& signs, Odds odds, const std::string& title) {
  Candidates findings = blame(logs, signs, Confidence::Suspect, title);
  for (Candidate& finding : findings) {
    finding.odds = odds;
    finding.settle = spansHosts(logs) || has(logs, "connect-blocked") ? kProbeJob : kProbeHost;
  }
  return findings;
}

Candidates suspectForStall(const LogFacts& logs, const Stall& stall, Odds odds, const std::string& title) {
  const bool atRow = stall.shown_by == find(logs, "test-started") && logs.last_line;
  return {{.confidence = Confidence::Suspect,
           .title = title,
           .evidence = {stall.what, describe(atRow ? *logs.last_line : stall.shown_by->first)},
           .settle = spansHosts(logs) || stall.in_init ? kProbeJob : kProbeHost,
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
