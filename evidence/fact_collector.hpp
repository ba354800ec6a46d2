#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "evidence/name_index.hpp"
#include "evidence/signatures.hpp"
#include "model/logs.hpp"

namespace ncclprobe::evidence {

inline constexpr int kMostRanks = NameIndex::kMostNames;

/// One message, without colours.
struct Line {
  std::string_view file;
  uint64_t number = 0;
  uint64_t order = 0;
  std::string_view text;
  std::string_view message;  ///< In an NCCL line, the text after the log level.
  size_t focus = 0;          ///< Where a quotation should start.
  int process = -1;          ///< The collector's number for the process that printed it.
  int rank = -1;             ///< The rank, if the file's name gives it.
};

Quote quote(const Line& line);
/// The rank in PyTorch's "[rank3]:" prefix, or that of the whole text; else -1.
int rankOf(const Line& line);

/// A set of small numbers.
class NumberSet {
 public:
  /// Ignores what is negative or past kMostRanks.
  void insert(int number);
  [[nodiscard]] bool contains(int number) const { return static_cast<size_t>(number) < bits_.size() && bits_[number]; }
  [[nodiscard]] std::vector<int> list() const;

 private:
  std::vector<bool> bits_;
};

/// Counts what the readers find, in bounded memory.
class FactCollector {
 public:
  struct Process {
    std::string host;
    int rank = -1;
    int ranks = 0;  ///< The size of the communicator that `rank` is from.
  };

  /// The number of the process that "host:pid" names; -1 if there is no room for a new one.
  int processOf(std::string_view hostAndPid);
  [[nodiscard]] size_t processCount() const { return processes_.size(); }
  /// Other output may run into a process's name. Returns the length of the longest suffix that is a known name, or 0.
  [[nodiscard]] size_t knownEnd(std::string_view hostAndPid) const;
  /// A process has a rank in each communicator. Its rank in the largest is taken as its rank in the job.
  void noteRank(const Line& line, int rank, int ranks);
  /// If the text held one process of unknown rank, the rank is taken from a file name such as rank3.log.
  void endText(std::string_view name);
  void noteHost(std::string_view host);

  void note(Sign sign, const Line& line);
  void note(Trait trait, std::string_view value, const Line& line);
  void noteSetting(std::string_view variable, std::string_view value, const Line& line);
  void noteCopy(const PeerCopy& copy);

  /// A reader has understood the current line, though it adds no fact by itself. Only such lines go into a bundle.
  void recognise() { ++recognised_; }
  /// Grows whenever a reader takes something from a line.
  [[nodiscard]] uint64_t recognised() const { return recognised_; }

  /// Readers store here the facts that need no counting.
  LogFacts& facts() { return facts_; }
  LogFacts finish();

 private:
  struct Tally {
    Quote first;
    uint64_t count = 0;
    NumberSet processes;
    NumberSet ranks;
  };
  using Tallies = std::map<std::string, Tally, std::less<>>;

  void joinGluedNames();
  static void count(Tally& tally, const Line& line);
  static void count(Tallies& tallies, std::string_view value, const Line& line);
  [[nodiscard]] Sighting summarize(const Tally& tally) const;
  [[nodiscard]] Values summarize(const Tallies& tallies) const;
  [[nodiscard]] Tally withoutSetting(const Tallies& values) const;

  LogFacts facts_;
  std::vector<Process> processes_;
  NameIndex numbers_;
  int latest_ = -1;  ///< A process's lines tend to come in runs.
  size_t processesBeforeText_ = 0;
  uint64_t recognised_ = 0;
  NumberSet ranks_;
  std::array<Tally, knowledge::kSignatures.size()> signs_;
  std::array<Tallies, namesOf(Trait{}).size()> traits_;
  std::map<std::string, Tallies, std::less<>> settings_;
};

}  // namespace ncclprobe::evidence
