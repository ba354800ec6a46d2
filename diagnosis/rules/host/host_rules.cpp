#include "diagnosis/rules/host/site.hpp"

namespace ncclprobe::diagnosis {

std::vector<Rule> hostRules() {
  std::vector<Rule> rules;
  for (auto topic : {driverRules, gpuRules, libraryRules, processRules, pciRules, rdmaRules, differenceRules}) {
    for (const Rule& rule : topic()) rules.push_back(rule);
  }
  return rules;
}

}  // namespace ncclprobe::diagnosis
