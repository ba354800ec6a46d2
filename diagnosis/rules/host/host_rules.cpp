#include "diagnosis/rule.hpp"

namespace ncclprobe::diagnosis {

std::vector<Rule> hostRules() { return {}; }

}  // namespace ncclprobe::diagnosis
