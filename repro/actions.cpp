#include "repro/actions.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "diagnosis/policy/policy.hpp"
#include "knowledge/causes.hpp"
#include "launch/launcher.hpp"
#include "launch/scheduler.hpp"
#include "model/wording.hpp"

namespace ncclprobe::repro {
namespace {

constexpr const char* kNotTried = "not tried";

/// Ranks to run without.
struct Exclusion {
  std::set<int> ranks;
  std::string result;
  Change change;  ///< What the rest needs in order to pass.
  std::vector<std::string> caveats;
};

bool hasSeveralHosts(const Evidence& evidence) { return ranksByHost(evidence.ranks).size() > 1; }

launch::Launcher launcherOf(const Evidence& evidence) {
  return launch::launcherNamed(evidence.plan ? evidence.plan->launcher.name : "");
}

/// One script can serve all hosts, since each takes its own branch.
std::string exportsByHost(const Change& change) {
  constexpr size_t kMostBranches = 4;
  if (change.per_host.size() > kMostBranches) return "eval \"$(ncclprobe summary workaround REPORT_FOLDER)\"";
  std::string command = "case $(uname -n) in";
  for (const auto& [host, settings] : change.per_host)
    command += fmt::format(" {}) {};;", shellQuote(host), exportCommand(settings));
  return command + " esac";
}

Action applying(const Evidence& evidence, const Change& change) {
  Action action;
  launch::Words variables;
  if (!change.settings.empty()) action.commands.push_back(exportCommand(change.settings));
  for (const auto& [key, value] : change.settings) {
    if (value) variables.push_back(key);
  }
  if (change.nccl_lib) {
    // What the user preloads already stays.
    action.commands.push_back(exportCommand({{"LD_PRELOAD", change.nccl_lib}}) + "${LD_PRELOAD:+:$LD_PRELOAD}");
    variables.emplace_back("LD_PRELOAD");
  }
  if (change.per_host.size() == 1 && action.commands.empty()) {
    const auto& [host, settings] = *change.per_host.begin();
    return {.what = "on " + host, .commands = {exportCommand(settings)}};
  }
  if (!change.per_host.empty()) {
    action.what = "in the script that starts each rank";
    action.commands.push_back(exportsByHost(change));
  } else if (hasSeveralHosts(evidence)) {
    const launch::Launcher launcher = launcherOf(evidence);
    if (launcher.pass_on == nullptr) {
      action.what = "on every host";
    } else if (std::string line = launcher.pass_on(variables); !line.empty()) {
      action.commands.push_back(std::move(line));
    }
  }
  return action;
}

Action settingAction(const Evidence& evidence, const Workaround& workaround) {
  Action action = applying(evidence, workaround.change);
  action.result = describe(workaround.confidence) + (workaround.cost.empty() ? "" : "; " + workaround.cost);
  action.caveats = workaround.caveats;
  return action;
}

/// Gives the run that passed without the culprits, or else the one that passed without them once it had a setting.
std::optional<Exclusion> provenExclusion(const Evidence& evidence, const std::vector<Remainder>& remainders) {
  auto rest = std::ranges::find_if(remainders, [](const Remainder& one) { return !one.trial.incident; });
  if (rest == remainders.end())
    rest = std::ranges::find_if(remainders, [](const Remainder& one) { return one.workaround.has_value(); });
  if (rest == remainders.end()) return std::nullopt;
  const TrialSpec& spec = rest->trial.spec;
  Exclusion exclusion{.change = spec.change};
  for (const RankFacts& rank : evidence.ranks) {
    if (!std::ranges::binary_search(spec.ranks, rank.rank)) exclusion.ranks.insert(rank.rank);
  }
  if (const auto& cure = rest->workaround) {
    exclusion.change = cure->change;
    exclusion.result = fmt::format("the rest then passed {}; cost in speed unknown", counted(cure->passes, "run"));
    exclusion.caveats = cure->caveats;
    return exclusion;
  }
  const bool timed = rest->trial.busbw > 0 && spec.ranks.size() > 1 && ranksSharingGpus(evidence.ranks).empty();
  exclusion.result = "the rest passed" + (timed ? " at " + formatRate(rest->trial.busbw.value_or(0)) : "");
  if (std::ranges::any_of(remainders, [](const Remainder& one) { return one.trial.incident.has_value(); }))
    exclusion.caveats.emplace_back("some of the rest failed in another run, so there is a further fault");
  return exclusion;
}

/// One slow GPU or host holds up all the others.
void addSlowParts(const Evidence& evidence, const std::vector<Culprit>& culprits, std::optional<Exclusion>& exclusion) {
  const bool failed = exclusion.has_value();
  for (const Culprit& culprit : culprits) {
    const bool onePart = culprit.kind == CulpritKind::Host || culprit.kind == CulpritKind::Gpu;
    if (culprit.usual_busbw <= 0 || !onePart || culprit.confidence == Confidence::Suspect) continue;
    if (!exclusion) exclusion.emplace();
    for (const RankFacts& rank : evidence.ranks) {
      if (takesPart(culprit, evidence.ranks, {rank.rank})) exclusion->ranks.insert(rank.rank);
    }
    exclusion->result = fmt::format("{}smaller groups of the rest ran at {}", failed ? "the rest passed, and " : "",
                                    formatRate(culprit.usual_busbw));
  }
}

/// Gives the hosts that the finding is a reason to leave out. Very many hosts share a cause that lies elsewhere.
std::vector<std::string> hostsToAvoid(const Report& report, const Finding& finding) {
  constexpr size_t kMostHosts = 16;
  if (finding.hosts.size() > kMostHosts) return {};
  std::vector<std::string> hosts = finding.hosts;
  std::erase_if(hosts, [&](const std::string& host) { return !diagnosis::isWorthLeavingOut(report, finding, host); });
  return hosts;
}

/// Some faults leave nothing to search for, such as a GPU that cannot be opened.
std::optional<Exclusion> untriedExclusion(const Report& report) {
  const Evidence& evidence = report.evidence;
  if (!evidence.plan || (evidence.search && !evidence.search->remainders.empty())) return std::nullopt;
  Exclusion exclusion{.result = kNotTried};
  for (const Finding& finding : report.verdict.findings) {
    const bool ofGpu = finding.scope == Scope::Gpu && !finding.ranks.empty();
    for (const std::string& host : hostsToAvoid(report, finding)) {
      for (const RankFacts& rank : evidence.ranks) {
        if (rank.host == host && (!ofGpu || std::ranges::count(finding.ranks, rank.rank) > 0))
          exclusion.ranks.insert(rank.rank);
      }
    }
  }
  return exclusion.ranks.empty() ? std::nullopt : std::optional(exclusion);
}

/// A user's own job may have been seen only in part, and its launcher is unknown. So this names only the hosts of its
/// leading fault, and only where that lies in their hardware.
std::optional<Action> withoutHostsOfJob(const Report& report) {
  const Evidence& evidence = report.evidence;
  if (evidence.plan || report.verdict.findings.empty()) return std::nullopt;
  const Finding& fault = report.verdict.findings.front();
  const std::vector<std::string> hosts = hostsToAvoid(report, fault);
  if (hosts.empty() || (fault.scope != Scope::Gpu && fault.nics.empty())) return std::nullopt;
  Action action{.what = fmt::format("leave {} out", describeList(hosts)), .result = kNotTried};
  const Environment settings = evidence.ranks.empty() ? Environment{} : evidence.ranks.front().settings;
  const std::string command = launch::avoidNodes(launcherOf(evidence), settings, diagnosis::nodesOf(evidence, hosts));
  if (!command.empty()) action.commands = {command};
  return action;
}

/// It only narrows the list that the user has set. If the ranks see different lists, only UUIDs name the same GPUs.
std::string visibleDevices(const Evidence& evidence, const std::vector<const RankFacts*>& kept) {
  const auto listOf = [](const RankFacts& rank) { return lookup(rank.settings, "CUDA_VISIBLE_DEVICES"); };
  const auto own = listOf(*kept.front());
  const std::vector<std::string> entries = split(own.value_or(""), ',');
  const bool alike = std::ranges::all_of(evidence.ranks, [&](const RankFacts& rank) { return listOf(rank) == own; });
  std::vector<std::string> devices;
  for (const RankFacts* rank : kept) {
    const auto ordinal = static_cast<size_t>(rank->identity.device);
    devices.push_back(alike && !own                       ? std::to_string(ordinal)
                      : alike && ordinal < entries.size() ? entries[ordinal]
                                                          : rank->identity.gpu_uuid);
  }
  return exportCommand({{"CUDA_VISIBLE_DEVICES", join(devices, ",")}});
}

std::optional<Action> withoutGpus(const Evidence& evidence, const std::set<int>& out) {
  std::vector<const RankFacts*> kept;
  for (const RankFacts& rank : evidence.ranks) {
    if (!out.contains(rank.rank) && rank.hasGpu()) kept.push_back(&rank);
  }
  // Where ranks share a GPU, the rest would still run on the bad one.
  if (kept.empty() || !ranksSharingGpus(evidence.ranks).empty()) return std::nullopt;
  return Action{.what = fmt::format("leave the {} of {} out, and start {}", out.size() == 1 ? "GPU" : "GPUs",
                                    describeRanks({out.begin(), out.end()}), counted(kept.size(), "rank")),
                .commands = {visibleDevices(evidence, kept)}};
}

/// Launchers want the same number of ranks on each host, and schedulers choose the GPUs, so a bad GPU takes its host
/// with it. It gives nothing if that leaves no host, and no scheduler to find another.
std::optional<Action> withoutHosts(const Evidence& evidence, const std::set<int>& out) {
  const std::vector<std::string> hosts = evidence.hostsOf({out.begin(), out.end()});
  launch::Layout rest;
  for (const std::vector<int>& ranks : ranksByHost(evidence.ranks)) {
    const std::string& host = findRank(evidence.ranks, ranks.front())->host;
    if (std::ranges::count(hosts, host) == 0) rest.hosts.emplace_back(host, ranks.size());
  }
  const std::vector<std::string> nodes = diagnosis::nodesOf(evidence, hosts);
  const launch::Launcher launcher = launcherOf(evidence);
  std::string command = launch::avoidNodes(launcher, findRank(evidence.ranks, *out.begin())->settings, nodes);
  if (command.empty() && rest.hosts.empty()) return std::nullopt;
  if (command.empty() && launcher.without) command = launcher.without(hosts, rest);
  Action action{.what = fmt::format("leave {} out", describeList(hosts))};
  if (!command.empty()) action.commands = {command};
  return action;
}

std::optional<Action> exclusionAction(const Evidence& evidence, const Exclusion& exclusion) {
  if (exclusion.ranks.empty()) return std::nullopt;
  std::optional<Action> action = withoutHosts(evidence, exclusion.ranks);
  const bool noHostLeft = action && evidence.hostsOf({exclusion.ranks.begin(), exclusion.ranks.end()}).size() ==
                                        ranksByHost(evidence.ranks).size();
  if (!action && !hasSeveralHosts(evidence)) action = withoutGpus(evidence, exclusion.ranks);
  if (!action) return std::nullopt;
  if (!exclusion.change.empty()) {
    const Action setting = applying(evidence, exclusion.change);
    action->what += ", and set this" + (setting.what.empty() ? "" : " " + setting.what);
    action->commands.insert(action->commands.begin(), setting.commands.begin(), setting.commands.end());
  }
  action->result = noHostLeft ? "no other host was tested" : exclusion.result;
  action->caveats = exclusion.caveats;
  return action;
}

/// A setting is the better action if it corrects a wrong one, or if little would be left without the faulty parts.
bool settingIsBetter(const Report& report, const Exclusion& exclusion) {
  const std::vector<Finding>& findings = report.verdict.findings;
  const auto cause = findings.empty() ? std::nullopt : knowledge::CauseId::find(findings.front().id);
  return (cause && (*cause)->scope == Scope::Config) || 2 * exclusion.ranks.size() > report.evidence.ranks.size();
}

}  // namespace

std::vector<Action> makeActions(const Report& report) {
  const Evidence& evidence = report.evidence;
  std::optional<Exclusion> exclusion;
  if (evidence.search) {
    exclusion = provenExclusion(evidence, evidence.search->remainders);
    if (exclusion || evidence.firstFailure() == nullptr) addSlowParts(evidence, evidence.search->culprits, exclusion);
  }
  const bool tried = exclusion.has_value();
  if (!tried) exclusion = untriedExclusion(report);

  std::vector<Action> actions;
  if (auto action = exclusion ? exclusionAction(evidence, *exclusion) : std::nullopt) actions.push_back(*action);
  if (const auto& workaround = report.verdict.workaround) {
    const bool first = !exclusion || !tried || settingIsBetter(report, *exclusion);
    actions.insert(first ? actions.begin() : actions.end(), settingAction(evidence, *workaround));
  }
  if (const auto action = withoutHostsOfJob(report)) actions.push_back(*action);
  return actions;
}

}  // namespace ncclprobe::repro
