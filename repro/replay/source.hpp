#pragma once

#include "model/calls.hpp"
#include "model/evidence.hpp"
#include "model/script.hpp"

// How a script gets into a run, and into its report.
namespace ncclprobe::repro {

struct Cut {
  Script script;
  std::vector<std::string> left_out;  ///< Each entry is a sentence.
};

/// Takes each rank's last calls, up to and including its first unfinished ones. A call is taken on all its ranks, and
/// only if all of them made it alike. Throws ErrorKind::Input if the job's ranks cannot be told.
Cut cutScript(const JobCalls& job);

/// Does the same for any job. Of one that `attach` saw, it takes the last collectives that NCCL remembered.
Cut cutJob(const JobCalls& job);

struct ReplaySource {
  Script script;
  ReplayFacts facts;
};

/// Throws ErrorKind::Input if there is nothing to replay and nothing to say.
ReplaySource sourceOf(const JobCalls& job);

/// Makes the script the plan's workload. Its ranks are those under test, in order, if there are as many; otherwise
/// they are the launch's.
void installReplay(Evidence& evidence, const ReplaySource& source);

/// Saves the trial's calls as a script for just its ranks.
void attachScript(Evidence& evidence, const std::string& file, const TrialSpec& spec);

}  // namespace ncclprobe::repro
