#pragma once

#include <string>
#include <vector>

#include "evidence/log_scanner.hpp"
#include "model/report.hpp"

namespace ncclprobe::evidence {

struct Inputs {
  std::vector<JobEvidence> jobs;     ///< There is always one.
  std::vector<std::string> skipped;  ///< These two are as in LogFacts.
  std::vector<std::string> unread;
  std::vector<Report> reports;       ///< Saved by earlier runs.
  std::vector<Attachment> excerpts;  ///< What is kept of each text.
  size_t reports_read = 0;           ///< `reports` leaves out those that add nothing.
};

/// Which lines of a user's text go into a report. Either way they are masked.
enum class KeptLines { Recognised, All };

/// Reads files, folders and "-". Throws ErrorKind::Input if a path cannot be opened, or is a bad report.
/// Whatever else cannot be read is listed in `unread`.
/// With `keepLogs`, the texts leave excerpts and the reports get their attachments.
Inputs readInputs(const std::vector<std::string>& paths, bool keepLogs = false,
                  KeptLines lines = KeptLines::Recognised);

}  // namespace ncclprobe::evidence
