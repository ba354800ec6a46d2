#include "repro/search/lookahead.hpp"

#include <algorithm>
#include <set>

namespace ncclprobe::repro {
namespace {

bool sameSetUp(const TrialSpec& one, const TrialSpec& other) {
  return one.ranks == other.ranks && one.purpose == other.purpose && one.change == other.change &&
         one.workload == other.workload;
}

}  // namespace

void Lookahead::expect(std::vector<TrialSpec> specs) {
  Trials unclaimed = ready_;
  std::erase_if(specs, [&](const TrialSpec& spec) { return take(unclaimed, spec).has_value(); });
  expected_ = std::move(specs);
}

std::vector<Trial> Lookahead::run(const std::vector<TrialSpec>& specs) {
  std::vector<Trial> trials(specs.size());
  std::vector<size_t> missing;
  std::vector<TrialSpec> round;
  for (size_t i = 0; i < specs.size(); ++i) {
    if (auto trial = take(ready_, specs[i])) {
      trials[i] = std::move(*trial);
    } else {
      missing.push_back(i);
      round.push_back(specs[i]);
    }
  }
  if (round.empty()) return trials;
  fill(round);
  std::vector<Trial> ran = run_(round);
  for (size_t i = 0; i < ran.size(); ++i) {
    if (i < missing.size()) {
      trials[missing[i]] = std::move(ran[i]);
      continue;
    }
    // The search will take another turn than was expected, and each further hang would cost seconds.
    if (ran[i].incident) expected_.clear();
    ready_.emplace(round[i].ranks, std::move(ran[i]));
  }
  return trials;
}

std::optional<Trial> Lookahead::take(Trials& trials, const TrialSpec& spec) {
  for (auto [at, end] = trials.equal_range(spec.ranks); at != end; ++at) {
    if (sameSetUp(at->second.spec, spec)) return std::move(trials.extract(at).mapped());
  }
  return std::nullopt;
}

void Lookahead::fill(std::vector<TrialSpec>& round) {
  if (expected_.empty()) return;
  Trials asked;
  std::set<int> busy;
  for (const TrialSpec& spec : round) {
    asked.emplace(spec.ranks, Trial{.spec = spec});
    busy.insert(spec.ranks.begin(), spec.ranks.end());
  }
  std::erase_if(expected_, [&](const TrialSpec& spec) {
    if (take(asked, spec)) return true;
    if (std::ranges::any_of(spec.ranks, [&](int rank) { return busy.contains(rank); })) return false;
    busy.insert(spec.ranks.begin(), spec.ranks.end());
    round.push_back(spec);
    return true;
  });
}

}  // namespace ncclprobe::repro
