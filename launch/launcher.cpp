#include "launch/launcher.hpp"

#include <fmt/core.h>
#include <sched.h>
#include <unistd.h>

#include <map>

#include "base/text.hpp"

namespace ncclprobe::launch {
namespace {

#define NCCLPROBE_MAKE_LAUNCHER(name) name(),
std::vector<Launcher> allLaunchers() { return {NCCLPROBE_LAUNCHERS(NCCLPROBE_MAKE_LAUNCHER)}; }

std::optional<Launch> firstDetected(const Environment& environment) {
  for (const Launcher& launcher : allLaunchers()) {
    if (auto launch = launcher.detect ? launcher.detect(environment) : std::nullopt) return launch;
  }
  return std::nullopt;
}

std::string spellBare(const Layout& layout) {
  return shellLine(layout.commands.front()) + " -g " + std::to_string(layout.commands.size());
}

}  // namespace

Launch bareLaunch() {
  return {.launcher = {.spell = spellBare, .starts_ranks = false}, .single_host = true, .maybe_remote = false};
}

Launcher launcherNamed(std::string_view name) {
  for (const Launcher& launcher : allLaunchers()) {
    if (launcher.facts.name == name) return launcher;
  }
  return bareLaunch().launcher;
}

Launch detectLaunch(const Environment& environment, const std::string& command, bool askedForLocal) {
  const std::optional<Launch> detected = firstDetected(environment);
  for (const Launcher& launcher : allLaunchers()) {
    if (detected || !launcher.refusal) continue;
    if (const auto refusal = launcher.refusal(environment, command, askedForLocal))
      throw Error(ErrorKind::Usage, *refusal);
  }
  Launch launch = detected.value_or(bareLaunch());
  if (detected && detected->size == 1) {
    launch = bareLaunch();
    launch.launcher.binds_unasked = detected->launcher.binds_unasked;
    launch.launcher.tell = detected->launcher.tell;
    launch.maybe_remote = true;
  }
  return launch;
}

int launcherRank(const Environment& environment) {
  try {
    if (const auto launch = firstDetected(environment)) return launch->rank;
  } catch (const Error&) {  // The variables below still tell.
  }
  for (const Launcher& launcher : allLaunchers()) {
    if (const auto rank = firstNumber(environment, launcher.rank_variables)) return *rank;
  }
  return 0;
}

JobTask jobTask(const Environment& environment) {
  for (const Launcher& launcher : allLaunchers()) {
    if (const auto task = launcher.task ? launcher.task(environment) : std::nullopt) return *task;
  }
  return {};
}

std::optional<int> firstNumber(const Environment& environment, const Words& variables) {
  for (const std::string& variable : variables) {
    if (const auto value = lookup(environment, variable)) return parseNumber<int>(*value);
  }
  return std::nullopt;
}

JobTask taskFrom(const Environment& environment, std::string job, const char* number, const char* count) {
  return {std::move(job), lookup(environment, number).value_or(""), firstNumber(environment, {count}).value_or(0)};
}

std::string shellLine(Words words) {
  for (std::string& word : words) word = shellQuote(word);
  return join(words, " ");
}

Words commandByRank(const std::string& rank, const std::vector<Words>& commands) {
  constexpr size_t kLongestArgument = 100'000;  // Linux takes 128 KiB.
  std::map<Words, Words> ranksByWords;
  for (size_t i = 0; i < commands.size(); ++i) ranksByWords[commands[i]].push_back(std::to_string(i));
  if (ranksByWords.size() == 1) return commands.front();
  const auto usual = std::ranges::max_element(ranksByWords, {}, [](const auto& entry) { return entry.second.size(); });
  std::string script = fmt::format("case {} in", rank);
  for (const auto& [words, ranks] : ranksByWords) {
    if (words != usual->first) script += fmt::format(" {}) exec {};;", join(ranks, "|"), shellLine(words));
  }
  script += fmt::format(" *) exec {};; esac", shellLine(usual->first));
  if (script.size() <= kLongestArgument) return {"sh", "-c", script};
  Words words{"sh", "-c", R"sh(eval "$(printf %s "$@")")sh", "sh"};
  for (size_t at = 0; at < script.size(); at += kLongestArgument) words.push_back(script.substr(at, kLongestArgument));
  return words;
}

std::string hostList(const Layout& layout) {
  constexpr size_t kMostNamed = 8;
  Words names;
  for (const auto& [host, count] : layout.hosts) names.push_back(host);
  return describeList(names, kMostNamed);
}

void unbindForRanks(const Launch& launch, int ranks) {
  cpu_set_t own;
  cpu_set_t launchers;
  if (!launch.launcher.binds_unasked || sched_getaffinity(0, sizeof own, &own) != 0 ||
      sched_getaffinity(getppid(), sizeof launchers, &launchers) != 0)
    return;
  if (ranks > 1 && CPU_COUNT(&own) < CPU_COUNT(&launchers)) sched_setaffinity(0, sizeof launchers, &launchers);
}

}  // namespace ncclprobe::launch
