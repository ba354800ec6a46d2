// The keys of the p2p stage's results in report.json.
#include "schema/host_copies.hpp"
#include "schema/json.hpp"

namespace ncclprobe {

// clang-format off
Fields fieldsOf(LinkResult& it) {
  return {{"link", it.link}, {"outcome", it.outcome}, {"access", it.access}, {"gbps", it.gbps},
          {"staged_gbps", it.staged_gbps}, {"wrong", it.wrong}, {"note", it.note}, {"rated_gbps", it.rated_gbps},
          {"failures", it.failures}, {"intermittent", it.intermittent}};
}
Fields fieldsOf(HostCopy& it) {
  return {{"rank", it.rank}, {"to_host_gbps", it.to_host_gbps}, {"from_host_gbps", it.from_host_gbps},
          {"rated_gbps", it.rated_gbps}, {"slow", it.slow}, {"note", it.note}};
}
Fields fieldsOf(HostCopies& it) { return {{"host_copies", it.gpus}}; }
// clang-format on

}  // namespace ncclprobe
