#pragma once

#include <string>
#include <vector>

#include "report/report_files.hpp"
#include "report/suspects.hpp"

// What a vendor needs to identify hardware: serials, part numbers, firmware and the state of ports.
namespace ncclprobe::report {

inline constexpr const char* kGpusFile = "evidence/gpus.txt";
inline constexpr const char* kPortsFile = "evidence/ports.txt";

/// A GPU, a network card or a server.
struct Part {
  std::string name;                                          ///< "GPU 3 on gpu07 (rank 59)"
  std::vector<std::pair<std::string, std::string>> details;  ///< Labels and values. What is unknown is left out.
};

/// Gives its name, and a line for each detail.
std::string partText(const Part& part);

/// Gives the first few parts that the findings lay a fault on.
std::vector<Part> partsNamed(const Report& report);

/// Gives the first rank of each host that a vendor is told about in detail: a few suspects, and one other host.
std::vector<const RankFacts*> hostsForVendor(const Report& report);

/// Gives the lists of those hosts' GPUs and RDMA ports, if they have any.
Files hardwareViews(const Report& report);

}  // namespace ncclprobe::report
