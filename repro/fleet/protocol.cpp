#include "repro/fleet/protocol.hpp"

#include "model/json.hpp"

namespace ncclprobe::repro {

NCCLPROBE_JSON_FIELDS(Wanted, stacks, log, topology, ras)
NCCLPROBE_JSON_FIELDS(Gathered, digest, process, log, topology, ras)
NCCLPROBE_JSON_FIELDS(Order, kind, worker, settings, request, wanted, exit_code, together, folder)
NCCLPROBE_JSON_FIELDS(Notice, kind, worker, step, stopped, silence, reply, gathered, unkillable, text, settings)

}  // namespace ncclprobe::repro
