#include "model/finding.hpp"

#include "model/json.hpp"

namespace ncclprobe {

NCCLPROBE_JSON_ENUM(Severity)
NCCLPROBE_JSON_ENUM(Confidence)
NCCLPROBE_JSON_ENUM(Scope)
NCCLPROBE_JSON_FIELDS(Explanation, confidence, text)
NCCLPROBE_JSON_FIELDS(Finding, id, severity, confidence, scope, title, cause, fix, evidence, ranks, hosts, links,
                      caveat, explains, settle, untested)

}  // namespace ncclprobe
