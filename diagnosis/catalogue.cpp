#include "diagnosis/catalogue.hpp"

#include <algorithm>

namespace ncclprobe::diagnosis {

bool Case::found(std::string_view id) const { return std::ranges::count(earlier, id, &Finding::id) > 0; }

const std::vector<Cause>& catalogue() {
  static const std::vector<Cause> kCauses = [] {
    std::vector<Cause> all;
    // Symptoms come after causes: they speak only of failures that no cause explains.
    for (auto family : {deviceCauses, peerCauses, settingCauses, transportCauses, symptomCauses, runCauses}) {
      for (const Cause& cause : family()) all.push_back(cause);
    }
    return all;
  }();
  return kCauses;
}

}  // namespace ncclprobe::diagnosis
