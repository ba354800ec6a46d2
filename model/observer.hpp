#pragma once

#include <span>
#include <string>

#include "base/clock.hpp"
#include "model/evidence.hpp"
#include "model/report.hpp"

namespace ncclprobe {

/// How a run reaches the screen and the disk. Only the last two calls are made on ranks other than 0.
class Observer {
 public:
  virtual ~Observer() = default;

  /// Returns the report's folder. If it throws an Error, the run does not start.
  virtual std::string begin(const Evidence& evidence) = 0;
  /// These two return the status that the run would have if it ended now.
  virtual Status stageEnded(Stage stage, const std::string& summary, Seconds took, const Evidence& evidence) = 0;
  virtual Status roundEnded(std::span<const Trial> trials, const Evidence& evidence, Seconds budgetLeft) = 0;
  /// A cycle of a burn-in has ended. Its stages are shown only if they did worse than before.
  virtual void cycleEnded(const Evidence& /*evidence*/) {}
  /// The latest trial is a run of the user's own command.
  virtual Status commandRan(const Evidence& /*evidence*/, Seconds /*budgetLeft*/) { return Status::Untested; }
  /// Shows a sentence about the search.
  virtual void note(const std::string& /*text*/) {}
  /// The search's best answer has changed.
  virtual void searchImproved(const Evidence& evidence) = 0;
  virtual void waiting(const std::string& what, Seconds waited, Seconds limit) = 0;
  virtual void refused(const Error& error) = 0;
  /// Gives `finish` a way to ask hosts for what a vendor wants, after it has shown the verdict.
  virtual void offerHosts(const QueryHosts& /*query*/) {}
  virtual Status finish(const Evidence& evidence) = 0;
  /// What `finish`, `refused` or `leftAlone` has shown, for the other hosts and the launcher.
  [[nodiscard]] virtual std::string shownVerdict() const { return ""; }

  /// This rank never heard the verdict. `folder` is empty if it never heard from rank 0 at all.
  virtual void leftAlone(const Evidence& evidence, const std::string& folder) = 0;
  /// Each host's first process gets the verdict. `show` says that it is not yet in this host's output.
  virtual void passOn(const std::string& /*verdict*/, bool /*show*/) {}
};

}  // namespace ncclprobe
