#include "diagnosis/catalogue.hpp"

#include <algorithm>

namespace ncclprobe::diagnosis {

const std::vector<Cause>& catalogue() {
  static const std::vector<Cause> kCauses = [] {
    std::vector<Cause> all;
    for (auto family : {softwareCauses, platformCauses, communicationCauses, jobCauses, searchCauses, runCauses}) {
      for (const Cause& cause : family()) all.push_back(cause);
    }
    return all;
  }();
  return kCauses;
}

const Cause& causeById(std::string_view id) {
  const auto found = std::ranges::find(catalogue(), id, &Cause::id);
  if (found == catalogue().end()) {
    throw Error(ErrorKind::Usage, "no cause has the id '" + std::string(id) + "'; 'ncclprobe explain' lists them");
  }
  return *found;
}

}  // namespace ncclprobe::diagnosis
