// The rank that keeps the others waiting at collective after collective. No two hosts' clocks are ever compared.
#include <fmt/core.h>

#include <map>

#include "base/text.hpp"
#include "diagnosis/detectors/calls/job.hpp"

namespace ncclprobe::diagnosis::calls {
namespace {

constexpr size_t kLeastCalls = 8;
constexpr double kLeastShareOfCalls = 0.9;  ///< This counts only calls at which some rank is late.
constexpr double kLeastShareOfTime = 0.25;

/// A way to tell when ranks arrived at one collective.
struct Yardstick {
  std::optional<double> (*arrival)(const Call&);
  double margin;  ///< A delay of fewer seconds is noise.
};

constexpr Yardstick kOneClock{[](const Call& call) { return call.time > 0 ? std::optional(call.time) : std::nullopt; },
                              0.02};
/// All ranks finish together, so the last to come waits least. Ends are polled for, by PyTorch every 0.1 s.
constexpr Yardstick kBeforeFinish{
    [](const Call& call) {
      return call.time > 0 && call.finish_time > 0 ? std::optional(call.time - call.finish_time) : std::nullopt;
    },
    0.15};

struct Tally {
  size_t calls = 0;
  double delay = 0;  ///< Summed over those calls.
  double lost = 0;   ///< The same, without counting twice where calls overlap.
  double last_time = 0;
};

using Cohort = std::vector<const Member*>;

/// Gives the arrival times in the cohort's order, or nothing unless all are known.
std::vector<double> arrivalsAt(const Cohort& cohort, uint64_t sequence, const Yardstick& yardstick) {
  std::vector<double> arrivals;
  for (const Member* member : cohort) {
    const Call* call = member->collective(sequence);
    const auto arrival = call != nullptr && synchronizes(*call) && call->state != CallState::Unknown
                             ? yardstick.arrival(*call)
                             : std::nullopt;
    if (!arrival) return {};
    arrivals.push_back(*arrival);
  }
  return arrivals;
}

double lowerMedian(std::vector<double> values) {
  const auto middle = values.begin() + (std::ssize(values) - 1) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

Candidates lateIn(const Job& job, const Communicator& communicator, const Cohort& cohort, const Yardstick& yardstick) {
  if (cohort.size() < 2) return {};
  std::vector<Tally> tallies(cohort.size());
  size_t uneven = 0;
  for (const Call* call : cohort.front()->collectives) {
    const std::vector<double> arrivals = arrivalsAt(cohort, call->sequence, yardstick);
    if (arrivals.empty()) continue;
    const double usual = lowerMedian(arrivals);
    if (std::ranges::max(arrivals) - usual >= yardstick.margin) ++uneven;
    for (size_t index = 0; index < cohort.size(); ++index) {
      const double delay = arrivals[index] - usual;
      if (delay < yardstick.margin) continue;
      const double time = cohort[index]->collective(call->sequence)->time;
      Tally& tally = tallies[index];
      tally = {tally.calls + 1, tally.delay + delay, tally.lost + std::min(delay, time - tally.last_time), time};
    }
  }
  std::vector<size_t> late;
  Candidate finding{.severity = Severity::Warning, .ruled_out_by = {"collective-mismatch"}};
  for (size_t index = 0; index < cohort.size(); ++index) {
    const Tally& tally = tallies[index];
    if (tally.calls < kLeastCalls ||
        static_cast<double>(tally.calls) < kLeastShareOfCalls * static_cast<double>(uneven))
      continue;
    const double span = cohort[index]->collectives.back()->time - cohort[index]->collectives.front()->time;
    if (tally.lost < kLeastShareOfTime * span) continue;
    late.push_back(cohort[index]->process);
    if (late.size() > 1) continue;
    finding.title = fmt::format("by {:.0f} ms on average", 1e3 * tally.delay / static_cast<double>(tally.calls));
    finding.evidence = {
        fmt::format("rank {} was late at {} of the {} collectives{} at which any rank was late", cohort[index]->rank,
                    tally.calls, uneven, job.where(communicator)),
        fmt::format("the others were ahead of it for {:.1f} s of {:.1f} s", std::min(tally.lost, span), span)};
  }
  if (late.empty()) return {};
  finding.title = fmt::format("{} {} always late, {}", job.nameOf(late), late.size() > 1 ? "are" : "is", finding.title);
  job.blame(finding, late);
  return {finding};
}

Candidates lateIn(const Job& job, const Communicator& communicator) {
  Cohort all;
  std::map<std::string_view, Cohort> byHost;
  for (const Member& member : communicator.members) {
    if (!member.membership->from_start) continue;
    all.push_back(&member);
    byHost[job.processes[member.process].record->host].push_back(&member);
  }
  for (const auto& [host, cohort] : byHost) {
    Candidates findings = host.empty() ? Candidates{} : lateIn(job, communicator, cohort, kOneClock);
    if (!findings.empty()) return findings;
  }
  return byHost.size() > 1 || byHost.contains("") ? lateIn(job, communicator, all, kBeforeFinish) : Candidates{};
}

}  // namespace

Candidates lateRank(const Evidence& evidence) {
  for (const Job& job : jobsOf(evidence)) {
    // A rank that is late in a large communicator may have waited in a small one, so small ones come first.
    std::vector<const Communicator*> bySize;
    for (const Communicator& communicator : job.communicators) bySize.push_back(&communicator);
    std::ranges::stable_sort(bySize, {}, &Communicator::size);
    for (const Communicator* communicator : bySize) {
      if (Candidates findings = lateIn(job, *communicator); !findings.empty()) return findings;
    }
  }
  return {};
}

}  // namespace ncclprobe::diagnosis::calls
