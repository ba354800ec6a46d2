// Sums the trials up: a tally by setting, and a grid that shows which hosts or ranks the failures have in common.
#include <algorithm>

#include "model/wording.hpp"
#include "report/page/sections.hpp"
#include "report/progress.hpp"

namespace ncclprobe::report {
namespace {

constexpr size_t kMostSettings = 40;
constexpr size_t kMostGridRows = 24;
constexpr size_t kMostGridColumns = 28;

/// Trials that repeat one another.
struct Runs {
  std::vector<const Trial*> trials;
  size_t counted = 0;  ///< Those that could be run.
  size_t failed = 0;
  const Trial* telling = nullptr;  ///< The first that failed, or else the latest that could be run.

  void add(const Trial& trial) {
    trials.push_back(&trial);
    const bool ran = trial.outcome != Outcome::NotApplicable;
    if (failed == 0 && (ran || counted == 0)) telling = &trial;
    counted += ran ? 1 : 0;
    failed += ran && trial.outcome != Outcome::Pass ? 1 : 0;
  }
  [[nodiscard]] const TrialSpec& spec() const { return trials.front()->spec; }
};

Html tallyCell(const Runs& runs) {
  if (runs.counted == 0) return Html("not run");
  const bool bad = runs.failed > 0;
  return Html("<span class='{}'>{} {} of {}</span><div class='share'><i style='width:{}%'></i></div>",
              bad ? "bad" : "good", bad ? "✕ failed" : "✓ passed", bad ? runs.failed : runs.counted, runs.counted,
              (100 * runs.failed + runs.counted - 1) / runs.counted);
}

Html settingRow(const Report& report, const Runs& runs, bool isWorkaround) {
  const TrialSpec& spec = runs.spec();
  Html setting =
      spec.change.empty() ? Html("As set up") : Html("<code>{}</code>", shortened(describe(spec.change), 300));
  std::vector<std::string> remarks;
  if (isWorkaround) remarks.emplace_back("the workaround");
  if (spec.purpose == Purpose::Unmask) remarks.emplace_back("to get NCCL's own error sooner");
  if (spec.purpose == Purpose::Shrink) remarks.emplace_back("with less work");
  if (spec.ranks.size() < report.evidence.ranks.size() && !report.evidence.command)
    remarks.push_back("on " + describeRanks(spec.ranks));
  if (!remarks.empty()) setting += note(join(remarks, ", "));
  const double rate = runs.telling->busbw.value_or(0);
  return Html("<tr class='{}'><td>{}</td><td class='tight'>{}</td><td>{}{}</td></tr>", isWorkaround ? "cure" : "",
              setting, tallyCell(runs), shortened(describeOutcome(*runs.telling), 300),
              rate > 0 ? ", " + formatRate(rate) : "");
}

Html settingsTally(const Report& report, const std::vector<const Trial*>& trials) {
  std::vector<Runs> rows;
  std::map<std::tuple<std::string, std::vector<int>, bool>, size_t> index;
  for (const Trial* trial : trials) {
    const TrialSpec& spec = trial->spec;
    const auto [entry, added] =
        index.try_emplace({describe(spec.change), spec.ranks, spec.purpose == Purpose::Shrink}, rows.size());
    if (added) rows.emplace_back();
    rows[entry->second].add(*trial);
  }
  const auto isWorkaround = [&](const Runs& runs) {
    return report.verdict.workaround && report.verdict.workaround->change == runs.spec().change && runs.failed == 0;
  };
  std::ranges::stable_sort(rows, {}, [&](const Runs& runs) {
    return std::tuple(!runs.spec().change.empty(), !isWorkaround(runs), runs.counted == 0, runs.failed > 0);
  });
  Html body;
  for (const Runs& runs : firstOf(rows, kMostSettings)) body += settingRow(report, runs, isWorkaround(runs));
  Html html(
      "<h3>By setting</h3><table class='tally'><thead><tr><th>Setting</th><th>Runs</th><th>What happened</th></tr>"
      "</thead>{}</table>",
      body);
  if (rows.size() > kMostSettings) html += note(fmt::format("Shown: {} of {} settings.", kMostSettings, rows.size()));
  return html;
}

/// A row of the grid: a host, or one rank of it.
struct Member {
  std::string name;
  std::vector<int> ranks;
  bool suspect = false;

  [[nodiscard]] size_t countIn(const Runs& group) const {
    return std::ranges::count_if(ranks, [&](int rank) { return std::ranges::count(group.spec().ranks, rank) > 0; });
  }
};

/// A host is shown rank by rank if it is the only one, or if the fault lies within it.
std::vector<Member> membersOf(const Evidence& evidence, const Suspects& suspects) {
  std::set<int> marked = suspects.ranks;
  for (const Link& link : suspects.ranks.empty() && suspects.links.size() <= 2 ? suspects.links : std::set<Link>{})
    marked.insert(link.begin(), link.end());
  const auto hosts = ranksByHost(evidence.ranks);
  std::vector<Member> members;
  for (const std::vector<int>& ranks : hosts) {
    const RankFacts* first = findRank(evidence.ranks, ranks.front());
    if (first == nullptr) continue;
    const bool within = std::ranges::any_of(ranks, [&](int rank) { return marked.contains(rank); });
    if (hosts.size() > 1 && (!within || ranks.size() == 1)) {
      members.push_back({first->host, ranks, suspects.hosts.contains(first->host)});
      continue;
    }
    const std::string prefix = hosts.size() > 1 ? first->host + ", " : "";
    for (int rank : ranks) members.push_back({fmt::format("{}rank {}", prefix, rank), {rank}, marked.contains(rank)});
  }
  return members;
}

/// Keeps the suspects, and then the members of the smallest groups that failed.
void keepTellingMembers(std::vector<Member>& members, const std::vector<Runs>& groups) {
  if (members.size() <= kMostGridRows) return;
  std::map<int, size_t> firstGroup;
  for (size_t group = 0; group < groups.size(); ++group) {
    for (int rank : groups[group].spec().ranks) firstGroup.try_emplace(rank, group);
  }
  std::ranges::stable_sort(members, {}, [&](const Member& member) {
    const auto found = firstGroup.find(member.ranks.front());
    return std::pair(!member.suspect, found == firstGroup.end() ? SIZE_MAX : found->second);
  });
  members.resize(kMostGridRows);
}

/// Keeps groups in which these members took part. Those that failed and those that passed share the room.
void keepTellingGroups(std::vector<Runs>& groups, const std::vector<Member>& members) {
  std::erase_if(groups, [&](const Runs& group) {
    return std::ranges::none_of(members, [&](const Member& member) { return member.countIn(group) > 0; });
  });
  if (groups.size() <= kMostGridColumns) return;
  const size_t failed = std::ranges::count_if(groups, [](const Runs& group) { return group.failed > 0; });
  const size_t passedKept = std::min(groups.size() - failed, kMostGridColumns - std::min(failed, kMostGridColumns / 2));
  groups.erase(groups.begin() + static_cast<ptrdiff_t>(kMostGridColumns - passedKept),
               groups.begin() + static_cast<ptrdiff_t>(failed));
  groups.resize(kMostGridColumns);
}

Html gridRow(const Member& member, const std::vector<Runs>& groups) {
  Html cells;
  for (const Runs& group : groups) {
    const size_t present = member.countIn(group);
    if (present == 0) {
      cells.add("<td class='none'></td>");
      continue;
    }
    cells.add("<td class='{}{}' title='{}: {}'>{}</td>", group.failed > 0 ? "bad" : "good",
              present < member.ranks.size() ? " partly" : "", describeRanks(group.spec().ranks),
              shortened(describeOutcome(*group.telling), 100), group.failed > 0 ? "✕" : "✓");
  }
  return Html("<tr><th class='{}' title='{}'>{}{}</th>{}</tr>", member.suspect ? "bad" : "", member.name,
              member.suspect ? "✕ " : "", shortened(member.name, 28), cells);
}

Html groupGrid(const Evidence& evidence, const Suspects& suspects, const std::vector<const Trial*>& trials) {
  std::map<std::vector<int>, Runs> byRanks;
  for (const Trial* trial : trials) {
    std::vector<int> ranks = trial->spec.ranks;
    // The order of two ranks gives the direction of their link.
    if (ranks.size() > 2) std::ranges::sort(ranks);
    if (trial->outcome != Outcome::NotApplicable) byRanks[ranks].add(*trial);
  }
  std::vector<Runs> groups;
  groups.reserve(byRanks.size());
  for (auto& [ranks, runs] : byRanks) groups.push_back(std::move(runs));
  std::ranges::stable_sort(groups, {},
                           [](const Runs& runs) { return std::pair(runs.failed == 0, runs.spec().ranks.size()); });
  std::vector<Member> members = membersOf(evidence, suspects);
  const size_t allMembers = members.size();
  keepTellingMembers(members, groups);
  keepTellingGroups(groups, members);
  if (groups.empty()) return {};

  Html rows;
  for (const Member& member : members) rows += gridRow(member, groups);
  Html failed;
  Html ran;
  for (const Runs& group : groups) {
    failed.add("<td>{}</td>", group.failed);
    ran.add("<td>{}</td>", group.counted);
  }
  const bool manyHosts = suspects.all_hosts.size() > 1;
  std::string caption = "Each column is a group that ran with no setting changed. ✕ It failed. ✓ It passed.";
  if (manyHosts) caption += " An outline means that only some of the host's ranks took part.";
  if (members.size() < allMembers || groups.size() < byRanks.size()) {
    caption += fmt::format(" Shown: {} of {} rows, and {} of {} groups.", members.size(), allMembers, groups.size(),
                           byRanks.size());
  }
  return Html(
      "<h3>By {}</h3><figure><div class='scroll'><table class='map groups'>{}<tfoot><tr><th>runs</th>{}</tr>"
      "<tr><th>failed</th>{}</tr></tfoot></table></div><figcaption>{}</figcaption></figure>",
      manyHosts ? "host" : "rank", rows, ran, failed, caption);
}

}  // namespace

Html trialsSection(const Report& report, const Suspects& suspects) {
  const Evidence& evidence = report.evidence;
  const auto plainPass = [](const Trial& trial) { return trial.outcome == Outcome::Pass && trial.spec.change.empty(); };
  if (evidence.trials.empty() || (!evidence.command && std::ranges::all_of(evidence.trials, plainPass))) return {};
  std::vector<const Trial*> bySetting;
  std::vector<const Trial*> subsets;
  for (const Trial& trial : evidence.trials) {
    const bool isSubset = !evidence.command && trial.spec.ranks.size() < evidence.ranks.size();
    const bool lessWork = trial.spec.purpose == Purpose::Shrink || trial.spec.purpose == Purpose::KnownGood;
    if (!isSubset || !trial.spec.change.empty()) {
      bySetting.push_back(&trial);
    } else if (!lessWork || trial.outcome != Outcome::Pass) {
      subsets.push_back(&trial);  // A pass with less work does not clear its ranks.
    }
  }
  Html html = bySetting.empty() ? Html() : settingsTally(report, bySetting);
  const auto fails = [](const Trial* trial) { return trial->incident.has_value(); };
  if (!subsets.empty() && std::ranges::none_of(subsets, fails) && evidence.firstFailure() != nullptr)
    subsets.push_back(evidence.firstFailure());  // The whole job is then the only contrast.
  if (subsets.size() > 1) html += groupGrid(evidence, suspects, subsets);
  return html += note(fmt::format(
             "Each trial {}. Transports are read from NCCL's log. evidence/steps.txt lists the {} in order.",
             evidence.command ? "is a run of " + shortened(evidence.command->line, 600) : "verifies its results",
             counted(evidence.trials.size(), "trial")));
}

}  // namespace ncclprobe::report
