#include "diagnosis/rule.hpp"

namespace ncclprobe::diagnosis {

std::vector<Rule> logRules() { return {}; }

}  // namespace ncclprobe::diagnosis
