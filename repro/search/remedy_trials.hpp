#pragma once

#include <map>
#include <set>

#include "repro/search/remedies.hpp"
#include "repro/search/search.hpp"

namespace ncclprobe::repro {

/// Indices into a list of remedies.
using Selection = std::set<size_t>;

/// Whether no set-up has been seen to both fail and pass.
bool isSteady(const SearchResult& result);

/// Runs a failure's set-up with selections of remedies, and remembers how each went.
class RemedyTrials {
 public:
  /// It keeps `result`'s tally of unchanged runs up to date. `remedies` may grow.
  RemedyTrials(const RunTrials& run, const Trial& failure, const std::vector<Remedy>& remedies, SearchResult& result,
               bool divisible);

  [[nodiscard]] TrialSpec specWith(const Selection& selection, Purpose purpose) const;
  Trial run(const Selection& selection, Purpose purpose);
  /// Runs it until it does not pass, or has passed often enough that a rare fault would probably have struck.
  Trial runUntilTrusted(const Selection& selection);
  /// Returns whether the failure came back.
  bool runUnchanged();

  [[nodiscard]] bool tried(const Selection& selection) const { return records_.contains(selection); }
  [[nodiscard]] bool hasPassed(const Selection& selection) const;
  [[nodiscard]] bool all(const Selection& selection, bool Remedy::*property) const;
  /// Whether the trial passed, and NCCL's log shows that it obeyed.
  [[nodiscard]] bool cures(const Selection& selection, const Trial& trial) const;
  /// A change that moves the failure has done something, and may be half of the cure.
  [[nodiscard]] bool moved(const Trial& from, const Trial& to) const;
  /// Whether the failure has stayed away for so many unchanged runs that it is given up.
  [[nodiscard]] bool vanished() const;
  [[nodiscard]] int runsToTrust() const;
  /// The runs that show what happens without the selection: the unchanged ones, and those with only cheaper remedies.
  [[nodiscard]] Tally without(const Selection& selection) const;

 private:
  [[nodiscard]] Cost costOf(const Selection& selection) const;

  const RunTrials& run_;
  Trial failure_;
  const std::vector<Remedy>& remedies_;
  SearchResult& result_;
  bool divisible_;
  Tally before_;                        ///< The unchanged runs that led to the search are no evidence in it.
  std::map<Selection, Tally> records_;  ///< A run that failed in another way is not counted.
};

}  // namespace ncclprobe::repro
