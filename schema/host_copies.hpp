#pragma once

#include "schema/fields.hpp"

// The keys of the p2p stage's own result, for stageResult<HostCopies>().
namespace ncclprobe {

Fields fieldsOf(HostCopy& it);
Fields fieldsOf(HostCopies& it);

}  // namespace ncclprobe
