#include "model/plan.hpp"

#include <fmt/core.h>

namespace ncclprobe {

std::string Plan::launchLine(const std::string& command, size_t count) const {
  return fmt::format(fmt::runtime(launcher.line), fmt::arg("command", command), fmt::arg("ranks", count));
}

std::string Plan::launchLine(const std::string& command, size_t hosts, size_t ranksPerHost) const {
  if (!needsRanksPerHost()) return launchLine(command, hosts * ranksPerHost);
  return fmt::format(fmt::runtime(launcher.per_host_line), fmt::arg("command", command), fmt::arg("hosts", hosts),
                     fmt::arg("ranks", ranksPerHost));
}

}  // namespace ncclprobe
