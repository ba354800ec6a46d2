#include "model/workload.hpp"

#include "model/json.hpp"
#include "model/text.hpp"

namespace ncclprobe {
namespace {

double busFactor(Collective collective, double ranks) {
  switch (collective) {
    case Collective::AllReduce:
      return 2 * (ranks - 1) / ranks;
    case Collective::AllGather:
    case Collective::ReduceScatter:
    case Collective::AllToAll:
      return (ranks - 1) / ranks;
    default:
      return 1;
  }
}

}  // namespace

std::vector<uint64_t> Workload::sizes() const {
  std::vector<uint64_t> all;
  for (uint64_t size = min_bytes; size <= max_bytes;) {
    all.push_back(size);
    const uint64_t next = step_factor > 1 ? std::max<uint64_t>(size * step_factor, 1) : size + step_bytes;
    if (next <= size) break;
    size = next;
  }
  return all;
}

Measurement withBandwidth(Measurement measurement, size_t ranks) {
  if (measurement.seconds <= 0) return measurement;
  measurement.algbw = static_cast<double>(measurement.bytes) / measurement.seconds / 1e9;
  measurement.busbw = measurement.algbw * busFactor(measurement.collective, static_cast<double>(ranks));
  return measurement;
}

bool reduces(Collective collective) {
  return collective == Collective::AllReduce || collective == Collective::ReduceScatter ||
         collective == Collective::Reduce;
}

NCCLPROBE_JSON_ENUM(DataType)
NCCLPROBE_JSON_ENUM(ReduceOp)
NCCLPROBE_JSON_ENUM(Collective)
NCCLPROBE_JSON_FIELDS(Measurement, collective, type, op, bytes, seconds, algbw, busbw)

#define NCCLPROBE_WORKLOAD_FIELDS(each)                                                                        \
  NCCLPROBE_EACH_FIELD(each, workload, collectives, types, ops, min_bytes, max_bytes, step_factor, step_bytes, \
                       iterations, warmup_iterations)

void to_json(Json& json, const Workload& workload) {
  NCCLPROBE_WORKLOAD_FIELDS(NCCLPROBE_FIELD_TO)
  if (!workload.calls.empty()) json["calls"] = formatRanges(workload.calls);
}

void from_json(const Json& json, Workload& workload) {
  NCCLPROBE_WORKLOAD_FIELDS(NCCLPROBE_FIELD_FROM)
  if (json.contains("calls")) workload.calls = parseRanges(json["calls"].get<std::string>());
}

}  // namespace ncclprobe
