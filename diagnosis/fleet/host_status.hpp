#pragma once

#include <set>

#include "diagnosis/fleet/report_hosts.hpp"
#include "diagnosis/policy/policy.hpp"

namespace ncclprobe::diagnosis {

struct HostStatus {
  Status status = Status::Untested;
  const Finding* finding = nullptr;
  std::string why;
  const HostAtFault* blame = nullptr;  ///< It is set if the report singles this host out.
};

/// Says what a report's verdict means for each of its hosts. It points into the report.
class HostStatuses {
 public:
  /// `probed` is false for the report of a job, whose failure need not be any host's.
  HostStatuses(const Report& report, const ReportHosts& hosts, bool probed);

  [[nodiscard]] HostStatus of(const std::string& host) const;

 private:
  /// The first finding that names each host, and the first that names none.
  struct Named {
    std::map<std::string, const Finding*> by_host;
    const Finding* of_all = nullptr;

    void add(const Finding& finding, bool namesHosts);
    [[nodiscard]] const Finding* find(const std::string& host) const;
  };

  void sortFindings();
  [[nodiscard]] HostStatus afterProbe(const std::string& host) const;
  [[nodiscard]] HostStatus afterFailedProbe(const std::string& host) const;
  [[nodiscard]] HostStatus afterJob(const std::string& host) const;
  [[nodiscard]] HostStatus afterPass(const std::string& host, const std::string& why) const;

  const Report& report_;
  const ReportHosts& hosts_;
  bool probed_;
  std::map<std::string, HostAtFault> atFault_;
  Named culprits_;
  Named suspects_;
  Named warnings_;
  Named obstacles_;
  std::set<std::string> working_;     ///< They passed in a run that failed as a whole.
  std::set<std::string> failedAlso_;  ///< They failed without the culprits too.
};

}  // namespace ncclprobe::diagnosis
