#pragma once

#include <vector>

#include "evidence/live/struct_view.hpp"
#include "model/sample.hpp"

// Reads NCCL's own tables in a running process. No offset is known here: each comes from that build's layout.
namespace ncclprobe::evidence {

/// Lists all that `readNcclState` may ask its layout for.
LayoutRequest ncclLayoutRequest();

struct NcclState {
  int version = 0;
  std::vector<CommunicatorSample> communicators;
  uint64_t progress = 0;  ///< A hash of all the counters. It changes whenever NCCL is called or moves data.
};

/// The job runs on meanwhile, so only two equal readings can be trusted. Throws ErrorKind::Library for a build whose
/// tables are unknown, and ErrorKind::Input for tables that make no sense.
NcclState readNcclState(const MemoryLayout& layout, const ReadMemory& read);

}  // namespace ncclprobe::evidence
