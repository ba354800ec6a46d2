#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "evidence/inputs.hpp"
#include "evidence/worker_log.hpp"
#include "model/report.hpp"

// The raw text that goes into the evidence folder of a report on logs, or on another report.
namespace ncclprobe::evidence {

/// The last line of a kept text. It comes last, so that the line numbers of the start stay right.
std::string sourceLine(const std::string& source);

/// The start and the end of a text of any size, with all their lines, masked.
class Excerpt {
 public:
  void append(std::string_view bytes);
  [[nodiscard]] std::string text(const std::string& source) const;

 private:
  TextEnds ends_;
};

/// Gives a saved report the logs that it lists. `read` takes a path within the report's folder.
void attachListedLogs(Report& report, KeptLines lines,
                      const std::function<std::optional<std::string>(const std::string&)>& read);

/// A regular file of a report's folder. No link is followed: it could bring any file into a bundle.
std::optional<std::string> savedLog(const std::filesystem::path& folder, const std::string& path);

}  // namespace ncclprobe::evidence
