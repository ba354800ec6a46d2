#pragma once

#include <string>
#include <vector>

#include "model/report.hpp"

namespace ncclprobe::report {

/// Names to replace even where nothing in the report says what they are.
struct KnownNames {
  std::vector<std::string> hosts;
  std::vector<std::string> users;
};

struct Redaction {
  Report report;
  std::string key;  ///< A line for each alias, with what it stands for.
};

/// Gives the same report, attachments included, with an alias for each host, address, user, serial and UUID.
Redaction redactedWithKey(const Report& report, const KnownNames& known);
inline Report redacted(const Report& report, const KnownNames& known) { return redactedWithKey(report, known).report; }

}  // namespace ncclprobe::report
