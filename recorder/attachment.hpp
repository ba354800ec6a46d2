#pragma once

#include "recorder/format.hpp"

namespace ncclprobe::recorder {

/// Memory that `watch` holds too, so that it outlives this process. No disk is behind it: it cannot fault or block.
struct Attachment {
  Memory* memory = nullptr;  ///< Null if there is no `watch`, or no memory.
  int socket = -1;           ///< Stays open: its end tells `watch` when this process died.
};

Attachment attachToWatch();

}  // namespace ncclprobe::recorder
