#include "report/progress_display.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/console.hpp"
#include "base/text.hpp"
#include "report/layout.hpp"

namespace ncclprobe::report {
namespace {

constexpr Seconds kBetweenStatusLines{30};
constexpr size_t kTextColumn = 18;
constexpr size_t kTimeWidth = 8;
constexpr size_t kLastTimeColumn = 100;
constexpr std::string_view kEraseLine = "\r\033[K";
constexpr std::string_view kCursorUp = "\033[A";

/// The budget is a limit, and most searches end well before it.
std::string describeTimeLeft(Seconds left) {
  const double seconds = std::max(0.0, std::ceil(left.count()));
  return seconds < 100 ? fmt::format("at most {:.0f} s left", seconds)
                       : fmt::format("at most {:.0f} min left", std::ceil(seconds / 60));
}

/// After a pass, the search only compares the speeds of groups.
std::string searchLabel(const Evidence& evidence) { return evidence.firstFailure() != nullptr ? "search" : "compare"; }

Ink inkOfMark(const std::string& mark) {
  return mark == "ok" ? Ink::Good : mark == "warn" || mark == "SLOW" ? Ink::Warning : Ink::Bad;
}

}  // namespace

std::string ProgressDisplay::laidOut(const ProgressLine& line, std::optional<Seconds> took, size_t mostLines) const {
  const std::string label = fmt::format("{:<10} ", line.label);
  const std::string lead = fmt::format("{:<{}} ", label + line.mark, kTextColumn - 1);
  std::string text =
      hanging(lead, line.text, screen_.verbose ? SIZE_MAX : mostLines, screen_.width - (took ? kTimeWidth : 1));
  if (took) {
    const size_t end = text.find('\n');
    const size_t column = std::max(end + kTimeWidth, std::min(screen_.width, kLastTimeColumn));
    text.insert(end, fmt::format("{:>{}}", fmt::format("{:.1f} s", took->count()), column - end));
  }
  if (line.mark.size() > 1)
    text.replace(label.size(), line.mark.size(), screen_.paint(inkOfMark(line.mark), line.mark));
  return text + line.table;
}

void ProgressDisplay::print(const std::string& lines) {
  say(std::exchange(statusShown_, false) ? std::string(kEraseLine) + lines : lines, stream_);
  lastPrinted_ = now();
}

/// The line has an end, since some launchers pass on only whole lines. The cursor then goes back to it, so that a
/// message from elsewhere overwrites the status and is not itself erased.
void ProgressDisplay::showStatus(const ProgressLine& line) {
  if (screen_.redraws && !screen_.verbose) {
    say(fmt::format("{}{}{}", kEraseLine, laidOut(line, {}, 1), kCursorUp), stream_);
    statusShown_ = true;
  } else if (since(lastPrinted_) >= kBetweenStatusLines) {
    print(laidOut(line));
  }
}

void ProgressDisplay::note(const std::string& text) { print(hanging("", text, 8, screen_.width)); }

void ProgressDisplay::stageEnded(Stage stage, const std::string& summary, Seconds took, const Report& soFar) {
  stagesEnded_ = now();
  const ProgressLine line = stageLine(stage, summary, soFar, screen_.verbose);
  // Where there are no cards to test, the fabric stage reports a second time, after NCCL has covered for it.
  const bool again = std::exchange(lastStage_, stage) == Stage::Collective && stage == Stage::Fabric;
  const std::string key = name(stage) + (again ? " again" : "");
  const size_t pass = ++passes_[key];
  if (stage == Stage::Preflight && pass == 1) note(describeSystem(soFar.evidence, screen_.verbose));
  const bool changed = std::exchange(marks_[key], line.mark) != line.mark;
  if (changed || (stage == Stage::Collective && (screen_.verbose || !line.table.empty()))) {
    print(laidOut(line, took));
  } else if (!again) {
    showStatus({"repeat", "", fmt::format("{} has run {} times, and ended as before", line.label, pass)});
  }
}

void ProgressDisplay::showSearch(const Evidence& evidence) {
  const std::string best = bestSoFar_.empty() ? "" : "; " + bestSoFar_;
  showStatus({searchLabel(evidence), "",
              fmt::format("{}, {}{}", counted(trials_, "trial"), describeTimeLeft(budgetLeft_), best)});
}

void ProgressDisplay::roundEnded(std::span<const Trial> trials, const Evidence& evidence, Seconds budgetLeft) {
  std::string label = trials_ == 0 ? searchLabel(evidence) : "";
  trials_ += trials.size();
  budgetLeft_ = budgetLeft;
  if (screen_.verbose) {
    for (const std::string& text : describeRound(trials, evidence))
      print(laidOut({std::exchange(label, ""), "", text}, Seconds(trials.front().seconds)));
  } else if (!screen_.redraws && label == "search") {
    print(laidOut({label, "", "looking for the cause, " + describeTimeLeft(budgetLeft)}));
  } else {
    showSearch(evidence);
  }
}

void ProgressDisplay::commandRan(const Evidence& evidence, Seconds budgetLeft) {
  const Trial& trial = evidence.trials.back();
  print(hanging(fmt::format("run {:<3} ", evidence.trials.size()),
                fmt::format("{}: {} ({:.0f} s; {})", describe(trial.spec.change), describeOutcome(trial), trial.seconds,
                            describeTimeLeft(budgetLeft)),
                SIZE_MAX, screen_.width));
}

/// A suspect stands if the search has only widened or narrowed it, as from a GPU to its host.
void ProgressDisplay::withdrawSuspects(const std::vector<Culprit>& standing) {
  const auto share = [](const auto& some, const auto& others) {
    return std::ranges::find_first_of(some, others) != some.end();
  };
  for (const Culprit& old : std::exchange(suspects_, {})) {
    const auto overlaps = [&](const Culprit& one) {
      return one.named() &&
             (one.ranks.empty() || old.ranks.empty() ? share(one.hosts, old.hosts) : share(one.ranks, old.ranks));
    };
    if (old.named() && std::ranges::none_of(standing, overlaps))
      print(laidOut({"", "", "withdrawn: further runs do not single out " + describeMembers(old)}));
  }
  suspects_ = standing;
}

bool ProgressDisplay::searchImproved(const Evidence& evidence) {
  const SearchResult& search = evidence.search.value();
  const Change advice = search.workaround ? search.workaround->change : Change{};
  if (const Change before = std::exchange(advice_, advice); !before.empty() && before != advice)
    print(laidOut({"", "", "withdrawn: further runs do not bear out " + describe(before)}));
  const std::string best = describeBestSoFar(search);
  if (std::exchange(bestSoFar_, best) == best) return false;
  // A status line may have no room for all of a setting that the user could try right now.
  const bool inStatus = screen_.redraws && !screen_.verbose && !evidence.command;
  if (!inStatus || search.workaround || !suspects_.empty()) withdrawSuspects(search.culprits);
  if (!best.empty() && (!inStatus || search.workaround)) print(laidOut({"", "", "best so far: " + best}));
  if (inStatus) showSearch(evidence);
  return true;
}

void ProgressDisplay::waiting(const std::string& what, Seconds waited, Seconds limit) {
  print(laidOut(
      {"", "",
       fmt::format("no progress for {:.0f} s of the {:.0f} allowed: {}", waited.count(), limit.count(), what)}));
}

void ProgressDisplay::end(const Evidence& evidence) {
  std::string lines;
  if (const size_t passes = passes_[name(Stage::Collective)]; passes > 1 && !evidence.burn_in)
    lines += laidOut({"repeat", "", fmt::format("the stages ran {} times", passes)});
  if (trials_ > 0) {
    const bool finished = evidence.search && evidence.search->finished;
    lines += laidOut({searchLabel(evidence), "", (finished ? "" : "stopped after ") + counted(trials_, "trial")},
                     since(stagesEnded_));
  }
  print(lines);
}

}  // namespace ncclprobe::report
