#include "diagnosis/rules/logs/reading.hpp"

namespace ncclprobe::diagnosis {

std::vector<Rule> logRules() {
  std::vector<Rule> rules;
  for (auto family :
       {logs::messageRules, logs::comparisonRules, logs::watchdogRules, logs::suspectRules, logs::outcomeRules}) {
    for (const Rule& rule : family()) rules.push_back(rule);
  }
  return rules;
}

}  // namespace ncclprobe::diagnosis
