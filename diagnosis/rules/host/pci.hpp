#pragma once

#include "diagnosis/rules/host/site.hpp"

namespace ncclprobe::diagnosis {

/// What sends the traffic between some PCI devices up to the CPU.
struct Obstacles {
  std::vector<std::string> translated;   ///< Devices behind the IOMMU.
  std::string iommu;                     ///< Their group's type.
  std::vector<std::string> redirecting;  ///< Bridges with ACS on.
  bool acs_unknown = false;

  [[nodiscard]] bool found() const { return !translated.empty() || !redirecting.empty(); }
  [[nodiscard]] std::string title() const;
  [[nodiscard]] std::vector<std::string> evidence(const HostFacts& host) const;
};

Obstacles obstaclesAbove(const HostFacts& host, const std::vector<std::string>& addresses);

/// The distinct GPUs of the site's ranks that are in its PCI tree.
std::vector<std::string> gpuAddresses(const Site& site);

}  // namespace ncclprobe::diagnosis
