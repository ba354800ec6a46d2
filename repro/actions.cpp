#include "repro/actions.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "diagnosis/policy/policy.hpp"
#include "knowledge/causes.hpp"
#include "launch/launcher.hpp"
#include "launch/scheduler.hpp"
#include "model/wording.hpp"
#include "repro/exclusion.hpp"

namespace ncclprobe::repro {
namespace {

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

Action leavingOut(const std::vector<std::string>& hosts, const std::string& command) {
  Action action{.what = fmt::format("leave {} out", describeList(hosts))};
  if (!command.empty()) action.commands = {command};
  return action;
}

/// Gives the scheduler's command that keeps a job off these hosts, or nothing.
std::string schedulerCommand(const Report& report, const std::vector<std::string>& hosts) {
  const Evidence& evidence = report.evidence;
  const auto mayDrain = [&](const std::string& host) {
    return std::ranges::count(evidence.ranks, host, &RankFacts::host) > 0 &&
           diagnosis::findingToDrainFor(report, host) != nullptr;
  };
  return launch::avoidNodes(launcherOf(evidence),
                            evidence.ranks.empty() ? Environment{} : evidence.ranks.front().settings,
                            diagnosis::nodesOf(evidence, hosts), std::ranges::all_of(hosts, mayDrain));
}

/// A user's own job may have been seen only in part, and its launcher is unknown. So this names only the hosts of its
/// leading fault, and only where that lies in their hardware.
std::optional<Action> withoutHostsOfJob(const Report& report) {
  const Evidence& evidence = report.evidence;
  if (evidence.plan || report.verdict.findings.empty()) return std::nullopt;
  const Finding& fault = report.verdict.findings.front();
  const std::vector<std::string> hosts = hostsToAvoid(report, fault);
  if (hosts.empty() || (fault.scope != Scope::Gpu && fault.nics.empty())) return std::nullopt;
  Action action = leavingOut(hosts, schedulerCommand(report, hosts));
  action.result = kNotTried;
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

/// A scheduler chooses the GPUs, so there a bad GPU takes its host with it. It gives nothing if no host is left, and
/// there is no scheduler to find another.
std::optional<Action> withoutHosts(const Report& report, const std::set<int>& out) {
  const Evidence& evidence = report.evidence;
  const std::vector<std::string> hosts = evidence.hostsOf({out.begin(), out.end()});
  launch::Layout rest;
  for (const std::vector<int>& ranks : ranksByHost(evidence.ranks)) {
    const std::string& host = findRank(evidence.ranks, ranks.front())->host;
    if (std::ranges::count(hosts, host) == 0) rest.hosts.emplace_back(host, ranks.size());
  }
  const launch::Launcher launcher = launcherOf(evidence);
  std::string command = schedulerCommand(report, hosts);
  if (command.empty() && rest.hosts.empty()) return std::nullopt;
  if (command.empty() && launcher.without) command = launcher.without(hosts, rest);
  return leavingOut(hosts, command);
}

std::optional<Action> exclusionAction(const Report& report, const Exclusion& exclusion) {
  const Evidence& evidence = report.evidence;
  std::optional<Action> action = withoutHosts(report, exclusion.ranks);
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

/// A setting is the better action if it corrects a wrong one, if little would be left without the faulty parts, or if
/// only the setting was tried.
bool settingIsBetter(const Report& report, const Exclusion& exclusion) {
  const std::vector<Finding>& findings = report.verdict.findings;
  const auto cause = findings.empty() ? std::nullopt : knowledge::CauseId::find(findings.front().id);
  return (cause && (*cause)->scope == Scope::Config) || exclusion.result == kNotTried ||
         2 * exclusion.ranks.size() > report.evidence.ranks.size();
}

}  // namespace

std::vector<Action> settingActions(const Report& report) {
  const auto& workaround = report.verdict.workaround;
  if (!workaround) return {};
  Action action = applying(report.evidence, workaround->change);
  action.result = describe(workaround->confidence) + (workaround->cost.empty() ? "" : "; " + workaround->cost);
  action.caveats = workaround->caveats;
  return {action};
}

std::vector<Action> makeActions(const Report& report) {
  std::vector<Action> actions = settingActions(report);
  if (const auto exclusion = chooseExclusion(report)) {
    if (const auto action = exclusionAction(report, *exclusion))
      actions.insert(settingIsBetter(report, *exclusion) ? actions.end() : actions.begin(), *action);
  }
  if (const auto action = withoutHostsOfJob(report)) actions.push_back(*action);
  return actions;
}

}  // namespace ncclprobe::repro
