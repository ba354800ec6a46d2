#include "model/search.hpp"

#include "model/json.hpp"

namespace ncclprobe {

NCCLPROBE_JSON_FIELDS(Tally, runs, failures)
NCCLPROBE_JSON_ENUM(CulpritKind)
NCCLPROBE_JSON_FIELDS(Culprit, kind, ranks, hosts, links, confidence, symptom, with, without, luck, fewest_ranks,
                      transport_changed, busbw, usual_busbw)
NCCLPROBE_JSON_FIELDS(SearchResult, unchanged, workaround, culprits, smallest, wedged_ranks, subsets_skipped, finished)

#define NCCLPROBE_WORKAROUND_FIELDS(each)                           \
  NCCLPROBE_EACH_FIELD(each, workaround.change, per_host, nccl_lib) \
  NCCLPROBE_EACH_FIELD(each, workaround, switches, confidence, caveats, transports, busbw, passes, luck)

void to_json(Json& json, const Workaround& workaround) {
  json["env"] = workaround.change.settings;
  NCCLPROBE_WORKAROUND_FIELDS(NCCLPROBE_FIELD_TO)
}

void from_json(const Json& json, Workaround& workaround) {
  json.at("env").get_to(workaround.change.settings);
  NCCLPROBE_WORKAROUND_FIELDS(NCCLPROBE_FIELD_FROM)
}

}  // namespace ncclprobe
