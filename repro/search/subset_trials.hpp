#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "model/topology.hpp"
#include "repro/search/search.hpp"

namespace ncclprobe::repro {

/// Launch ranks, in order.
using Ranks = std::vector<int>;

Ranks ranksWithout(const Ranks& ranks, const Ranks& out);

/// Gives "NET" and "P2P" for a trial over "NET/IB" and "P2P/CUMEM".
std::set<std::string> transportKinds(const Trial& trial);

enum class Answer {
  Passes,
  Fails,    ///< In the way that is being searched for.
  Unclear,  ///< It failed in another way, or over another transport. That shows nothing either way.
};

inline constexpr double kLuckAllowed = 0.01;
inline constexpr int kRunsThatShowSteadiness = 3;
inline constexpr int kRunsBeforeGivingUp = 12;  ///< A failure that stays away for so many runs is given up.

/// The odds, at most, that one set-up fails `failures` times in `runs` while an equally faulty one never does beside
/// it.
double luckOf(Tally failing);

/// Whether a trial shows the reference's failure: the same symptom, over no other kind of transport.
bool failsAlike(const Trial& trial, const Trial& reference);

/// Asks whether sets of ranks fail. It remembers every run, packs disjoint sets into one round, and repeats a set
/// until its passing means something.
class SubsetTrials {
 public:
  /// Looks for the reference's failure. If that passed, it looks for sets that are slower than similar ones.
  /// `reruns` is how often earlier failures came back.
  SubsetTrials(const Evidence& known, const RunTrials& run, const Trial& reference, Tally reruns);

  /// Takes over runs from an earlier search with the same set-up.
  void adopt(const std::vector<Trial>& trials);
  std::vector<Answer> ask(const std::vector<Ranks>& sets);
  /// Like `ask`, but stops repeating once a set fails, and returns the first such.
  std::optional<size_t> findFailing(const std::vector<Ranks>& sets);
  /// Runs each set once more.
  void runOnce(const std::vector<Ranks>& sets);
  /// Runs one round with each set that shares no rank with one taken before it. Returns the others.
  std::vector<Ranks> runRound(std::vector<Ranks> sets);
  /// Whether a set that failed in a collective also fails when data moves only away from `senders`, which are among it.
  bool failsSending(const Ranks& set, const Ranks& senders);

  /// Answers from the runs so far, however few. Returns nothing if the set has not run.
  [[nodiscard]] std::optional<Answer> soFar(const Ranks& set) const;
  /// Whether the set has run often enough for its answer to count.
  [[nodiscard]] bool decided(const Ranks& set) const;
  /// Whether the set has not failed, and is part of one whose passing counts. A large set can hide a slow part.
  [[nodiscard]] bool passedWithin(const Ranks& set) const;
  [[nodiscard]] Tally tally(const Ranks& set) const;
  /// The set's latest failed trial, or else its latest. It must have run.
  [[nodiscard]] const Trial& trialOf(const Ranks& set) const { return records_.at(set).trial; }
  /// The set's latest trial that failed in another way than the reference, or null.
  [[nodiscard]] const Trial* otherFailureOf(const Ranks& set) const;
  /// Whether it means something that `passed` did not fail as `failed` did: it is no smaller, and took the same
  /// transports. Both must have run.
  [[nodiscard]] bool comparable(const Ranks& passed, const Ranks& failed) const;
  /// The runs that `ask` needs if these sets pass.
  [[nodiscard]] std::vector<TrialSpec> specsToDecide(const std::vector<Ranks>& sets) const;
  /// Gives one trial of each set: a failed one, if there is any.
  [[nodiscard]] std::vector<Trial> trials() const;
  [[nodiscard]] std::vector<Ranks> slowSets() const;
  /// Returns the set's best bus bandwidth, and the usual one of sets with the same shape.
  [[nodiscard]] std::pair<double, double> rates(const Ranks& set) const;
  [[nodiscard]] int repeats() const;
  [[nodiscard]] Tally reruns() const { return reruns_; }
  [[nodiscard]] bool seeksSlowness() const { return !reference_.incident; }

 private:
  struct Record {
    Tally tally;
    bool unclear = false;
    bool died = false;  ///< A worker died in a run that was therefore not counted.
    std::optional<Trial> other_failure;
    double best_rate = 0;
    std::string shape;
    Trial trial;
  };

  void note(const Trial& trial);
  void findUsualRates();
  [[nodiscard]] TrialSpec specOf(const Ranks& set) const;
  [[nodiscard]] bool slow(const Record& record) const;
  [[nodiscard]] std::vector<Ranks> undecided(const std::vector<Ranks>& sets) const;

  const Evidence& known_;
  Topology topology_;
  const RunTrials& run_;
  Trial reference_;
  std::map<Ranks, Record> records_;
  std::map<std::string, double> usualRates_;
  Tally reruns_;  ///< Counts the further runs of sets that had failed.
  bool intermittent_;
};

}  // namespace ncclprobe::repro
