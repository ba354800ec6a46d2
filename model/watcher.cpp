#include "model/watcher.hpp"

#include "model/json.hpp"

namespace ncclprobe {

NCCLPROBE_JSON(Pause);
NCCLPROBE_JSON(ProcessNotes);

NCCLPROBE_JSON_FIELDS(Pause, start, seconds)
NCCLPROBE_JSON_FIELDS(ProcessNotes, pid, record, rank, world_size, life, exit, end_time, snapshot_time, waited, stalled,
                      native_stack, python_stack, pauses)
NCCLPROBE_JSON_FIELDS(WatcherNotes, version, host, tasks, answered, finished, processes, unseen)

}  // namespace ncclprobe
