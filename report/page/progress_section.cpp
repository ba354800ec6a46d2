#include <algorithm>
#include <bit>

#include "base/text.hpp"
#include "report/layout.hpp"
#include "report/page/sections.hpp"

namespace ncclprobe::report {
namespace {

constexpr size_t kMostSingleRanks = 16;
constexpr size_t kMostRows = 32;
constexpr size_t kMostIncidents = 3;
constexpr double kBarWidth = 380;

/// Shows progress through a trial as squares: start, init, each power of two of the sweep, and teardown.
class ProgressBar {
 public:
  /// Without a workload, the bar ends with the peer copies.
  explicit ProgressBar(const Workload* workload) : workload_(workload) {
    if (workload != nullptr) squares_ = 4 + std::max(0, doublings(workload->max_bytes));
  }

  [[nodiscard]] Html bar(const RankGroup& group) const {
    const int reached = squareOf(group.step);
    const bool waits = group.role == Role::Waiting || group.role == Role::LostPeer;
    const double width = kBarWidth / squares_;
    Html shapes;
    for (int square = 0; square < squares_; ++square) {
      const bool stopped = square == reached && group.role != Role::Finished;
      const char* look = square <= reached ? "done" : "todo";
      if (stopped) look = waits ? "waits" : "solid";
      shapes.add("<rect class='{}' x='{:.1f}' y='2' width='{:.1f}' height='14'/>", look, 1 + square * width, width - 3);
      if (!stopped) continue;
      shapes.add("<text class='{}' x='{:.1f}' y='13'>{}</text>", waits ? "" : "on", (square + 0.5) * width - 0.5,
                 waits ? "•" : "✕");
    }
    return drawing(kBarWidth, 18, describe(group.step), shapes);
  }

  [[nodiscard]] std::string legend() const {
    if (workload_ == nullptr) return "start, peer copies";
    return fmt::format("start, init, {} … {}, teardown", formatSize(workload_->min_bytes),
                       formatSize(workload_->max_bytes));
  }

 private:
  [[nodiscard]] int doublings(uint64_t bytes) const {
    return std::countl_zero(workload_->min_bytes) - std::countl_zero(bytes);
  }

  [[nodiscard]] int squareOf(const Step& step) const {
    if (workload_ == nullptr) return step.activity >= Activity::PeerCopy ? 1 : 0;
    if (step.activity == Activity::Teardown) return squares_ - 1;
    if (step.activity == Activity::Collective) return std::clamp(2 + doublings(step.bytes), 2, squares_ - 2);
    return step.activity == Activity::Init ? 1 : 0;
  }

  const Workload* workload_;
  int squares_ = 2;
};

/// If there are few ranks and they differ, each gets a row. Otherwise the ranks in one state share a row.
std::vector<RankGroup> rowsOf(const std::vector<RankGroup>& groups) {
  if (groups.size() == 1) return groups;
  std::vector<RankGroup> singles;
  for (const RankGroup& group : groups) {
    if (singles.size() + group.ranks.size() > kMostSingleRanks) return groups;
    for (int rank : group.ranks) singles.push_back({group.role, group.step, group.message, {rank}});
  }
  std::ranges::sort(singles, {}, &RankGroup::ranks);
  return singles;
}

Html progressTable(const Evidence& evidence, const std::string& title, const std::vector<RankGroup>& groups,
                   const ProgressBar& progress) {
  const std::vector<RankGroup> all = rowsOf(groups);
  Html rows;
  for (const RankGroup& group : firstOf(all, kMostRows)) {
    const std::vector<std::string> hosts = evidence.hostsOf(group.ranks);
    std::string where = hosts.size() == 1 ? hosts[0] : counted(hosts.size(), "host");
    if (group.ranks.size() > 1) where = counted(group.ranks.size(), "rank") + ", " + where;
    rows.add("<tr><td>{} <span class='note'>{}</span></td><td>{}</td>", formatRanges(group.ranks, 4), where,
             progress.bar(group));
    rows.add("<td><span class='{}'>{}</span>: {} <span class='note'>{}</span></td></tr>",
             group.role < Role::LostPeer ? "bad" : "", describe(group.role), describe(group.step),
             shortened(group.message, 300));
  }
  Html html(
      "<h3>{}</h3><table class='progress'><thead><tr><th>Rank</th><th>{}</th><th>Last step</th></tr></thead>{}</table>",
      title, progress.legend(), rows);
  if (all.size() > kMostRows) html += note(fmt::format("evidence/steps.txt has all {} states.", all.size()));
  return html;
}

Html watchdogTable(const std::vector<WatchdogReport>& reports) {
  Html rows;
  for (const WatchdogReport& one : firstOf(reports, kMostRows)) {
    rows.add("<tr><td>{}</td><td><code>{}</code></td></tr>", formatRanges(one.seen.ranks, 4), describe(one.seen.first));
  }
  return Html("<table><thead><tr><th>Ranks</th><th>What PyTorch's watchdog said</th></tr></thead>{}</table>", rows);
}

std::string titleOf(const Incident& incident) {
  std::string symptom = describeSymptom(incident);
  if (incident.outcome != Outcome::Hang) return symptom;
  return fmt::format("{}: no progress for {:.1f} s", symptom, incident.waited_seconds);
}

}  // namespace

Html progressSection(const Report& report) {
  const Evidence& evidence = report.evidence;
  Html html;
  for (const Incident& incident : firstOf(evidence.incidents, kMostIncidents))
    html += progressTable(evidence, titleOf(incident), incident.groups, ProgressBar(nullptr));
  if (const Trial* failure = evidence.firstFailure()) {
    html += progressTable(evidence, titleOf(*failure->incident), failure->incident->groups,
                          ProgressBar(&failure->spec.workload));
  }
  if (evidence.plan && evidence.early_end && !evidence.early_end->last_steps.empty()) {
    html += progressTable(evidence, "When the run ended", evidence.early_end->last_steps,
                          ProgressBar(&evidence.plan->workload));
  }
  if (!html.empty())
    return html += note("Filled: done. • Waiting there. ✕ Stopped or failed there. Empty: not reached.");
  if (evidence.logs && !evidence.logs->watchdogs.empty()) return watchdogTable(evidence.logs->watchdogs);
  return {};
}

}  // namespace ncclprobe::report
