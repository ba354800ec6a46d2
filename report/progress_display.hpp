#pragma once

#include <map>
#include <optional>
#include <span>

#include "base/clock.hpp"
#include "report/progress.hpp"
#include "report/screen.hpp"

namespace ncclprobe::report {

/// Prints a run's progress. Whatever repeats is folded into one status line, which a terminal keeps up to date and a
/// log gets now and then. A verbose screen gets every line.
class ProgressDisplay {
 public:
  ProgressDisplay(std::FILE* stream, const Screen& screen) : stream_(stream), screen_(screen) {}

  void stageEnded(Stage stage, const std::string& summary, Seconds took, const Report& soFar);
  void cycleEnded() { stagesEnded_ = now(); }
  void roundEnded(std::span<const Trial> trials, const Evidence& evidence, Seconds budgetLeft);
  /// The latest trial is a run of the user's own command.
  void commandRan(const Evidence& evidence, Seconds budgetLeft);
  /// Returns whether the best answer is a new one.
  bool searchImproved(const Evidence& evidence);
  void waiting(const std::string& what, Seconds waited, Seconds limit);
  void note(const std::string& text);
  /// Replaces the status line by a last line on the search.
  void end(const Evidence& evidence);

 private:
  [[nodiscard]] std::string laidOut(const ProgressLine& line, std::optional<Seconds> took = {},
                                    size_t mostLines = 3) const;
  void print(const std::string& lines);
  void showStatus(const ProgressLine& line);
  void showSearch(const Evidence& evidence);
  void withdrawSuspects(const std::vector<Culprit>& standing);

  std::FILE* stream_;
  Screen screen_;
  bool statusShown_ = false;
  Instant lastPrinted_ = now();
  std::map<std::string, std::string> marks_;  ///< How each stage ended when it was last printed.
  std::map<std::string, size_t> passes_;      ///< How often each stage has run.
  Stage lastStage_;
  Instant stagesEnded_ = now();
  size_t trials_ = 0;  ///< Those of the search alone.
  Seconds budgetLeft_{};
  std::string bestSoFar_;
  Change advice_;
  std::vector<Culprit> suspects_;  ///< Those that have been printed, and not withdrawn.
};

}  // namespace ncclprobe::report
