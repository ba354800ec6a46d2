#pragma once

#include "model/report.hpp"
#include "repro/bisect/messages.hpp"

namespace ncclprobe::repro {

/// What the members' records show of one run of the command.
struct RunReading {
  Report report;                                ///< As `watch` would give it.
  Trial trial;                                  ///< Its outcome, incident, transports and warnings are set.
  bool own_fault = false;                       ///< It failed by the job's own doing, which no setting cures.
  std::string stalled_in;                       ///< As in CommandFacts.
  size_t unseen_ranks = 0;                      ///< How many ranks of its largest communicator no member has recorded.
  std::vector<std::vector<std::string>> hosts;  ///< For each member, what its ranks call their host.
  std::vector<Attachment> logs;
};

/// `waited` is how long the job had stood still when the run ended, if that counts as a hang, and otherwise 0.
RunReading readRun(const std::vector<RunRecords>& members, Seconds waited);

}  // namespace ncclprobe::repro
