#include "model/report.hpp"

#include "model/json.hpp"

namespace ncclprobe {

NCCLPROBE_JSON_ENUM(Status)
NCCLPROBE_JSON_FIELDS(Reproducer, ranks, bytes, command, nccl_tests, calls)

#define NCCLPROBE_REPORT_FIELDS(each)                                                                         \
  NCCLPROBE_EACH_FIELD(each, report, schema, version, created, simulated, complete, redacted, omitted, files) \
  NCCLPROBE_EACH_FIELD(each, report.verdict, status, findings, workaround, reproducer)

void to_json(Json& json, const Report& report) {
  to_json(json, report.evidence);
  NCCLPROBE_REPORT_FIELDS(NCCLPROBE_FIELD_TO)
}

void from_json(const Json& json, Report& report) {
  from_json(json, report.evidence);
  NCCLPROBE_REPORT_FIELDS(NCCLPROBE_FIELD_FROM)
}

}  // namespace ncclprobe
