#include "diagnosis/fleet/trait_comparison.hpp"

#include <algorithm>

#include "model/host_list.hpp"

namespace ncclprobe::diagnosis {
namespace {

constexpr const char* kUnset = "unset";

/// The hosts of one kind, and how many of them have each value of each property.
struct LikeHosts {
  struct Values {
    std::map<std::string, int> hosts;
    bool setting = false;
  };

  std::vector<std::pair<size_t, const HostTraits*>> members;
  std::map<std::string, Values> by_label;
};

/// Gives nothing where the hosts have too little in common, as for a serial number. In a tie the later version wins.
std::optional<std::pair<std::string, int>> usualValue(const std::map<std::string, int>& hosts) {
  int known = 0;
  for (const auto& [value, count] : hosts) known += count;
  const auto most = std::ranges::max_element(hosts, [](const auto& one, const auto& other) {
    return one.second != other.second ? one.second < other.second : inNaturalOrder(one.first, other.first);
  });
  if (hosts.size() < 2 || most->second < 2 || 3 * most->second < known) return std::nullopt;
  return *most;
}

void addOddities(LikeHosts& group, std::vector<std::vector<Oddity>>& odd) {
  for (auto& [label, values] : group.by_label) {
    int without = static_cast<int>(group.members.size());
    for (const auto& [value, count] : values.hosts) without -= count;
    if (values.setting && without > 0) values.hosts[kUnset] += without;
    const auto usual = usualValue(values.hosts);
    if (!usual) continue;
    for (const auto& [index, traits] : group.members) {
      const auto own = traits->find(label);
      if (own == traits->end() && !values.setting) continue;
      const std::string value = own == traits->end() ? kUnset : own->second.value;
      if (value != usual->first) odd[index].push_back({label, value, usual->first, usual->second});
    }
  }
}

}  // namespace

std::vector<std::vector<Oddity>> oddTraits(const std::vector<HostRuns>& histories) {
  // What can depend on how a run was started is compared only between runs that were started alike.
  std::map<std::tuple<std::pair<bool, size_t>, std::string, std::string>, LikeHosts> groups;
  for (size_t index = 0; index < histories.size(); ++index) {
    const HostRuns& history = histories[index];
    const auto run = std::find_if(history.rbegin(), history.rend(), [](const HostRun& one) { return !!one.traits; });
    if (run == history.rend()) continue;
    for (const bool ofRun : {false, true}) {
      LikeHosts& group = groups[{run->origin->realm(), run->hardware, ofRun ? run->origin->setup : ""}];
      group.members.emplace_back(index, run->traits.get());
      for (const auto& [label, trait] : *run->traits) {
        if (trait.of_run != ofRun) continue;
        LikeHosts::Values& values = group.by_label[label];
        ++values.hosts[trait.value];
        values.setting = trait.setting;
      }
    }
  }
  std::vector<std::vector<Oddity>> odd(histories.size());
  for (auto& [kind, group] : groups) addOddities(group, odd);
  return odd;
}

std::vector<HostChange> traitChanges(const HostRuns& history) {
  std::map<std::string, HostChange> latest;
  std::map<std::string, HostTraits> knownBySetup;  // The host's own properties are under "".
  for (const HostRun& run : history) {
    if (!run.traits) continue;
    const bool seenBefore = knownBySetup.contains(run.origin->setup);
    HostTraits& ofRun = knownBySetup[run.origin->setup];
    HostTraits now = *run.traits;
    for (const auto& [label, trait] : ofRun) {
      if (trait.setting) now.try_emplace(label, HostTrait{kUnset, true, true});
    }
    for (const auto& [label, trait] : now) {
      const auto [known, added] = (trait.of_run ? ofRun : knownBySetup[""]).try_emplace(label, trait);
      const std::string before = added && trait.setting && seenBefore ? kUnset : known->second.value;
      if (before != trait.value) latest[label] = {label, before, trait.value, run.origin->created};
      known->second = trait;
    }
  }
  std::vector<HostChange> changes;
  changes.reserve(latest.size());
  for (auto& [label, change] : latest) changes.push_back(std::move(change));
  return changes;
}

}  // namespace ncclprobe::diagnosis
