#pragma once

#include "model/fabric.hpp"
#include "model/fabric_work.hpp"
#include "schema/fields.hpp"

// The keys of the fabric stage's result, for stageResult<FabricResult>(), and of its messages.
namespace ncclprobe {

Fields fieldsOf(FabricResult& it);
Fields fieldsOf(FabricRequest& it);
Fields fieldsOf(FabricReply& it);

}  // namespace ncclprobe
