#pragma once

#include "diagnosis/detector.hpp"

// Whether a host's RDMA ports are up, and as fast as they should be. rdmaDetectors lists these.
namespace ncclprobe::diagnosis {

Candidates ibLink(const Evidence& evidence);
Candidates rdmaPortsMissing(const Evidence& evidence);
Candidates rdmaUntested(const Evidence& evidence);

}  // namespace ncclprobe::diagnosis
