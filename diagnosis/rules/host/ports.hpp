#pragma once

#include "diagnosis/rules/host/site.hpp"

namespace ncclprobe::diagnosis {

/// The RDMA ports, active or not, that NCCL_IB_HCA leaves. None on a single host, or if the user turned them off.
std::vector<const IbPort*> portsAllowed(const Site& site);
std::vector<const IbPort*> activePorts(const Site& site);

/// The open failure, if its data went or was about to go over InfiniBand or RoCE.
const Trial* failureOverRdma(const Case& seen);

}  // namespace ncclprobe::diagnosis
