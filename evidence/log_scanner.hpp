#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "evidence/calls/call_log.hpp"
#include "evidence/fact_collector.hpp"
#include "evidence/jobs/return_chains.hpp"
#include "evidence/nccl_line.hpp"
#include "evidence/rdma_errors.hpp"
#include "evidence/readers/reader.hpp"
#include "evidence/recognised_lines.hpp"
#include "model/logs.hpp"

namespace ncclprobe::evidence {

/// What the texts show of one job, or of one attempt at it.
struct JobEvidence {
  std::string name;  ///< Its first text, with the line if it starts further down.
  LogFacts logs;
  std::optional<JobCalls> calls;
  bool restarted = false;  ///< If a job follows it, that is another attempt at this one.
};

/// Reads any number of texts, of any size, into one set of facts for each job.
class LogScanner {
 public:
  /// Jobs may follow each other in a text. The first of each text is then one job, the second another, and so on, up
  /// to `mostJobs`. The last takes all further ones.
  explicit LogScanner(size_t mostJobs = 1);

  /// Makes the next text begin with the job of this number.
  void beginAtJob(size_t job) { firstJob_ = job; }
  /// What the latest text showed of its jobs.
  [[nodiscard]] const TextIdentity& identity() const { return identity_; }

  /// `next` gives the text piece by piece, and nothing at its end. `rank` is that of the whole text, if known.
  void read(const std::string& name, const std::function<std::string_view()>& next, int rank = -1);
  void read(const std::string& name, std::string_view text, int rank = -1);
  /// Reads a text, and returns those of its lines that a signature or a reader recognised, masked.
  std::string readAndKeep(const std::string& name, const std::function<std::string_view()>& next);
  /// Reads one line whose line number is unknown.
  void readExcerpt(const std::string& name, std::string_view text, int rank);
  /// Returns the facts of the first job.
  LogFacts finish();
  /// Returns all jobs, with the calls that their COLL lines show. There is always one.
  std::vector<JobEvidence> finishJobs();

 private:
  struct Subscriber {
    std::unique_ptr<Reader> reader;
    size_t end_phrase = 0;  ///< In the finder, its phrases follow those of the reader before, up to this index.
    bool wants_next = false;
  };

  struct Job {
    Job();

    std::string name;
    FactCollector collector;
    CallLog calls;
    ReturnChains chains;
    RdmaErrors rdma;
    std::vector<Subscriber> subscribers;
    bool restarted = false;
  };

  void enterJob(size_t job, const std::string& name);
  void leaveJob(const std::string& name, uint64_t lastLine);
  bool startsAnotherJob(std::string_view text);
  void readLine(Line& line);
  [[nodiscard]] bool hostMaySecret(std::string_view text, size_t start, std::string_view process) const;
  void readNccl(Line& line, LogLevel level, std::string_view process);
  void readOther(Line& line);
  void noteSigns(Line& line, unsigned kinds, bool noteUnknown = false);

  size_t mostJobs_;
  std::vector<std::unique_ptr<Job>> jobs_;
  Job* job_ = nullptr;
  size_t firstJob_ = 0;
  uint64_t linesBeforeJob_ = 0;
  bool restarting_ = false;  ///< The launcher has just said that it restarts the job.
  TextIdentity identity_;
  std::vector<size_t> found_;  ///< The phrases in the current line.
  std::optional<RecognisedLines> kept_;
  uint64_t order_ = 0;
  bool afterLastError_ = false;
};

}  // namespace ncclprobe::evidence
