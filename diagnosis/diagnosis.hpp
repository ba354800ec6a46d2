#pragma once

#include "model/report.hpp"

namespace ncclprobe::diagnosis {

/// Runs every detector, and resolves their candidates. The verdict depends on nothing but the evidence.
Verdict diagnose(const Evidence& evidence);

/// Says what the ranks of a watched or attached job were doing. It is empty for other evidence.
std::optional<JobActivity> describeJob(const Evidence& evidence, const Verdict& verdict);

/// Tells whether a watched job hangs. It does not while the ranks that hold it up are busy with files, as for a
/// checkpoint.
bool showsHang(const Report& report);

/// Says, after the first half of preflight, whether every rank has a GPU that it may compute on.
bool mayUseGpus(const Evidence& evidence);

}  // namespace ncclprobe::diagnosis
