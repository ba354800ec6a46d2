// The keys of the p2p stage's results in report.json.
#include "schema/json.hpp"

namespace ncclprobe {

// clang-format off
Fields fieldsOf(LinkResult& it) {
  return {{"link", it.link}, {"outcome", it.outcome}, {"access", it.access}, {"gbps", it.gbps},
          {"staged_gbps", it.staged_gbps}, {"wrong", it.wrong}, {"note", it.note}};
}
// clang-format on

}  // namespace ncclprobe
