#include "diagnosis/rule.hpp"

namespace ncclprobe::diagnosis {

std::vector<Rule> networkRules() { return {}; }

}  // namespace ncclprobe::diagnosis
