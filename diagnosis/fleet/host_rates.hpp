#pragma once

#include "diagnosis/fleet/host_run.hpp"
#include "diagnosis/fleet/report_hosts.hpp"

namespace ncclprobe::diagnosis {

using RatesByHost = std::map<std::string, std::vector<HostRate>>;

/// Gives the rates that a probe's run measured, apart from those of GPUs that were shared or busy.
RatesByHost ratesByHost(const Evidence& evidence, const ReportHosts& hosts, const RunOrigin& origin);

}  // namespace ncclprobe::diagnosis
