#include "model/trial.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "model/wording.hpp"

namespace ncclprobe {
namespace {

std::string_view verb(Outcome outcome) {
  switch (outcome) {
    case Outcome::Hang:
      return "hangs";
    case Outcome::Corrupt:
      return "gives wrong data";
    case Outcome::Crash:
      return "crashes";
    case Outcome::Slow:
      return "is slow";
    default:
      return "fails";
  }
}

std::vector<std::string> assignments(const Settings& settings) {
  std::vector<std::string> parts;
  for (const auto& [key, value] : settings) parts.push_back(value ? key + "=" + shellQuote(*value) : "unset " + key);
  return parts;
}

}  // namespace

std::vector<int> Incident::ranksIn(Role role) const {
  std::vector<int> ranks;
  for (const RankGroup& group : groups) {
    if (group.role == role) ranks.insert(ranks.end(), group.ranks.begin(), group.ranks.end());
  }
  std::ranges::sort(ranks);
  return ranks;
}

std::string describeSymptom(const Incident& incident) {
  const Step& at = incident.at;
  if (incident.stage == Stage::Command)
    return fmt::format("the job {}{}", verb(incident.outcome), at.activity == Activity::Init ? " in NCCL's init" : "");
  if (at.activity == Activity::Collective) {
    return fmt::format("{} {} at {}", name(at.collective), verb(incident.outcome), describeSize(at.bytes));
  }
  if (at.activity == Activity::StageTask)
    return fmt::format("the {} stage {}", name(incident.stage), verb(incident.outcome));
  constexpr std::array kSubjects{"starting a worker",
                                 "reading the host's facts",
                                 "loading the CUDA driver",
                                 "loading NCCL",
                                 "opening the GPU",
                                 "a peer copy",
                                 "NCCL init",
                                 "a collective",
                                 "NCCL teardown"};
  return fmt::format("{} {}", kSubjects.at(static_cast<size_t>(at.activity)), verb(incident.outcome));
}

std::string describe(Role role) {
  constexpr std::array kWords{"crashed",        "frozen",      "failed",  "absent",
                              "saw wrong data", "lost a peer", "waiting", "finished"};
  return kWords.at(static_cast<size_t>(role));
}

std::string describe(const RankGroup& group) {
  return fmt::format("{} {} ({}){}{}", describeRanks(group.ranks), describe(group.role), describe(group.step),
                     group.message.empty() ? "" : ": ", group.message);
}

Settings Change::settingsOn(const std::string& host) const {
  Settings all = per_host.contains(host) ? per_host.at(host) : Settings();
  all.insert(settings.begin(), settings.end());
  return all;
}

std::string describe(const Change& change) {
  std::vector<std::string> parts = assignments(change.settings);
  std::vector<std::string> hosts;
  for (const auto& [host, settings] : change.per_host)
    hosts.push_back(join(assignments(settings), " ") + " on " + host);
  if (!hosts.empty()) parts.push_back(describeList(hosts, 3));
  if (change.nccl_lib) parts.push_back("NCCL from " + *change.nccl_lib);
  return parts.empty() ? "no change" : join(parts, " ");
}

bool Trial::uses(std::string_view transportPrefix) const {
  return std::ranges::any_of(transports, [&](const std::string& used) { return used.starts_with(transportPrefix); });
}

}  // namespace ncclprobe
