#include "model/logs.hpp"

#include "model/json.hpp"

namespace ncclprobe {

std::string describe(const Quote& quote) {
  return quote.file + (quote.line > 0 ? ":" + std::to_string(quote.line) : "") + ": " + quote.text;
}

const Sighting* LogFacts::find(Sign sign) const {
  const auto found = signs.find(name(sign));
  return found == signs.end() ? nullptr : &found->second;
}

const Values& LogFacts::values(Trait trait) const {
  static const Values kNone;
  const auto found = traits.find(name(trait));
  return found == traits.end() ? kNone : found->second;
}

NCCLPROBE_JSON_FIELDS(Quote, file, line, text, order, time)
NCCLPROBE_JSON_FIELDS(Sighting, first, count, ranks, hosts, processes)
NCCLPROBE_JSON_FIELDS(WatchdogReport, group, timed_out, sequence, operation, elements_in, elements_out, last_enqueued,
                      seen)
NCCLPROBE_JSON_FIELDS(PeerCopy, link, wrong, between_ranks, direct_gbps, staged_gbps, quote)
NCCLPROBE_JSON_FIELDS(LogFacts, texts, lines, skipped, signs, traits, settings, unset, world_size, nodes, hosts, ranks,
                      watchdogs, unresponsive, behind, copies, last_line)

}  // namespace ncclprobe
