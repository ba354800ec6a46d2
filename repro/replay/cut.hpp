#pragma once

#include "model/calls.hpp"
#include "model/script.hpp"

namespace ncclprobe::repro {

struct Cut {
  Script script;
  std::vector<std::string> left_out;  ///< Each as a sentence.
};

/// Each rank's last calls, up to and including its first unfinished ones. A call is taken on all its ranks, and only if
/// all of them made it alike. Throws ErrorKind::Input if the job's ranks cannot be told.
Cut cutScript(const JobCalls& job);

}  // namespace ncclprobe::repro
