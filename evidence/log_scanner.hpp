#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "evidence/calls/call_log.hpp"
#include "evidence/fact_collector.hpp"
#include "evidence/nccl_line.hpp"
#include "evidence/phrase_finder.hpp"
#include "evidence/readers/reader.hpp"
#include "evidence/recognised_lines.hpp"
#include "model/logs.hpp"

namespace ncclprobe::evidence {

/// Reads any number of texts, of any size, into one set of facts.
class LogScanner {
 public:
  LogScanner();

  /// `next` gives the text piece by piece, and nothing at its end. `rank` is that of the whole text, if known.
  void read(const std::string& name, const std::function<std::string_view()>& next, int rank = -1);
  void read(const std::string& name, std::string_view text, int rank = -1);
  /// Reads a text, and returns those of its lines that a signature or a reader recognised, masked.
  std::string readAndKeep(const std::string& name, const std::function<std::string_view()>& next);
  /// Reads one line whose line number is unknown.
  void readExcerpt(const std::string& name, std::string_view text, int rank);
  LogFacts finish();
  /// Adds the calls that COLL lines show.
  void addCallsTo(JobCalls& job) { std::move(calls_).addTo(job); }

 private:
  struct Subscriber {
    std::unique_ptr<Reader> reader;
    size_t first_phrase = 0;  ///< Its phrases have this range of indices in the finder.
    size_t end_phrase = 0;
    bool wants_next = false;
  };

  PhraseFinder& finder();
  void readLine(Line& line);
  [[nodiscard]] bool hostMaySecret(std::string_view text, size_t start, std::string_view process) const;
  void readNccl(Line& line, LogLevel level, std::string_view process);
  void readOther(Line& line);
  void noteSigns(Line& line, unsigned kinds, bool noteUnknown = false);

  FactCollector collector_;
  CallLog calls_;
  std::vector<Subscriber> subscribers_;
  std::optional<PhraseFinder> finder_;
  std::vector<size_t> found_;  ///< The phrases in the current line.
  std::optional<RecognisedLines> kept_;
  uint64_t order_ = 0;
  bool afterLastError_ = false;
};

}  // namespace ncclprobe::evidence
