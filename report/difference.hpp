#pragma once

#include <string>
#include <vector>

#include "model/report.hpp"

namespace ncclprobe::report {

/// One thing that is not the same in two reports, on all the hosts or ranks where it changed alike.
struct Difference {
  std::string topic;
  std::string what;
  std::string good;
  std::string bad;
  std::string where;  ///< Empty: everywhere.
};

std::vector<Difference> differences(const Report& good, const Report& bad);

std::string differencesText(const Report& good, const Report& bad, const std::vector<Difference>& found);
std::string differencesJson(const Report& good, const Report& bad, const std::vector<Difference>& found);

}  // namespace ncclprobe::report
