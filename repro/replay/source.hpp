#pragma once

#include "model/evidence.hpp"

// How a script gets into a run, and into its report.
namespace ncclprobe::repro {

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
