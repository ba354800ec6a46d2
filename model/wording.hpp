#pragma once

#include "base/environment.hpp"
#include "base/text.hpp"
#include "model/finding.hpp"

namespace ncclprobe {

/// Gives "rank 2" or "ranks 0-3,7", short enough for one line.
std::string describeRanks(const std::vector<int>& ranks);
/// "mlx5_3 on gpu07", or as much of that as is known.
std::string describeNic(const Nic& nic);
/// Gives the shell command that applies the settings: "export A=1; unset B".
std::string exportCommand(const Settings& settings);
/// Gives "8 bytes" or "64 KiB", for use in a sentence.
std::string describeSize(uint64_t bytes);
/// Gives "12.3 GB/s", with more digits for small rates.
std::string formatRate(double gbps);
/// Gives "proven", "likely" or "suspected".
std::string describe(Confidence confidence);
/// Gives "2.27.7" for 22707.
std::string formatNcclVersion(int code);
/// Gives "12.4" for 12040.
std::string formatCudaVersion(int code);

}  // namespace ncclprobe
