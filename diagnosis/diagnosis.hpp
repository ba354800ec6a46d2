#pragma once

#include "model/report.hpp"

namespace ncclprobe::diagnosis {

/// Runs every detector, and resolves their candidates. The verdict depends on nothing but the evidence.
Verdict diagnose(const Evidence& evidence);

/// Says what the ranks of a watched or attached job were doing. It is empty for other evidence.
std::optional<JobActivity> describeJob(const Evidence& evidence, const Verdict& verdict);

/// Tells whether the only ranks that hold a sampled job up are reading or writing files, as for a checkpoint.
bool waitsForFiles(const Evidence& evidence);

/// Says, after the first half of preflight, whether every rank has a GPU that it may compute on.
bool mayUseGpus(const Evidence& evidence);

}  // namespace ncclprobe::diagnosis
