#include "evidence/recording.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <set>

#include "base/text.hpp"
#include "evidence/recording_files.hpp"
#include "evidence/secrets.hpp"

namespace ncclprobe::evidence {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMostUnseen = 32;

std::vector<WatcherFiles> watchersOf(const fs::path& folder) {
  std::vector<WatcherFiles> watchers = watchersIn(folder / kRecordingFolder);
  return watchers.empty() ? watchersIn(folder) : watchers;
}

ProcessCalls withNotes(ProcessCalls process, const ProcessNotes& notes, const std::string& host) {
  process.host = host;
  process.pid = notes.pid;
  process.life = notes.life;
  process.exit = notes.exit;
  process.end_time = notes.end_time;
  process.snapshot_time = notes.snapshot_time;
  process.stalled = notes.stalled;
  process.native_stack = notes.native_stack;
  for (const std::string& frame : notes.python_stack) process.python_stack.push_back(maskSecrets(frame));
  process.pauses = notes.pauses;
  return process;
}

class RecordingMerger {
 public:
  void addFromDisk(const WatcherFiles& files) {
    if (names_.contains(files.name)) return;
    std::optional<WatcherNotes> notes;
    attempt(files.notes(), [&] { notes = files.readNotes(); });
    if (!notes) return;
    if (!notes->finished && !files.running()) {  // It was killed, most often together with the job.
      for (ProcessNotes& process : notes->processes) process.stalled |= process.waited >= kBriefWaitSeconds;
    }
    add(files, *notes, [&](int number) { return files.readRecord(number); });
  }

  void add(const WatcherFiles& files, const WatcherNotes& notes, const std::function<std::string(int)>& recordOf) {
    names_.insert(files.name);
    tasks_ = std::max(tasks_, notes.tasks);
    for (const std::string& sentence : notes.unseen) noteMissing(sentence);
    job_.samples.insert(job_.samples.end(), notes.samples.begin(), notes.samples.end());
    addHost(notes);
    if (notes.exit && !(job_.exit && job_.exit->failed())) job_.exit = notes.exit;
    job_.interrupted |= notes.interrupted;
    job_.attached |= notes.attached;
    job_.alarmed |= notes.alarmed;
    std::set<int> read;
    for (const ProcessNotes& process : notes.processes) {
      const fs::path path = files.record(process.record);
      if (process.record == 0) {
        ranksWithoutCalls_.emplace_back(process, notes.host);
      } else if (read.insert(process.record).second) {
        attempt(path, [&] { addRecord(parseRecord(recordOf(process.record)), process, notes.host, path); });
      }
    }
  }

  JobCalls finish(const std::string& folder) {
    job_.recording = folder;
    job_.samples = distinctRanks(std::move(job_.samples));
    addRanksWithoutCalls();
    const auto watchers = std::ssize(names_);
    job_.partial |= tasks_ > watchers || launcherHosts_ > watchers || lacksKnownMember();
    return std::move(job_);
  }

 private:
  /// The containers of one host each go by their own name.
  void addHost(const WatcherNotes& notes) {
    std::set<std::string> names;
    for (const ProcessSample& sample : notes.samples) {
      if (notes.host_sample && !sample.remote && names.insert(sample.host).second)
        job_.hosts.emplace_back(*notes.host_sample).facts.name = sample.host;
    }
  }

  void noteMissing(const std::string& sentence) {
    if (job_.unseen.size() < kMostUnseen) job_.unseen.push_back(sentence);
    job_.partial = true;
  }

  template <typename Read>
  void attempt(const fs::path& path, Read read) {
    try {
      read();
    } catch (const Error& error) {
      const std::string message = fmt::format("cannot read {}: {}", path.string(), error.what());
      if (error.code() != 0) throw Error(ErrorKind::Input, message);  // The file has a newer version.
      noteMissing(message);
    }
  }

  void addRecord(Record record, const ProcessNotes& notes, const std::string& host, const fs::path& path) {
    const recorder::Header& header = record.header;
    const std::string who = fmt::format("process {} on {}", notes.pid, host);
    if (record.damaged) noteMissing(fmt::format("{} is damaged: calls of {} are missing", path.string(), who));
    if (header.overflowed != 0) noteMissing(fmt::format("the record of {} ran out of room", who));
    if (header.unrecorded > 0) {
      noteMissing(fmt::format("{} made {} on communicators whose creation was not seen", who,
                              counted(header.unrecorded, "call")));
    }
    ProcessCalls process = withNotes(std::move(record.process), notes, host);
    process.file = path.string();
    // A task that starts its own ranks passes its launcher's variables on to all of them.
    const auto fits = [&](const Membership& membership) { return membership.size <= header.world_size; };
    if (header.rank >= 0 && header.rank < header.world_size && std::ranges::all_of(process.memberships, fits)) {
      process.rank = header.rank;
      worldSizes_.insert(header.world_size);
      if (header.local_size > 0) launcherHosts_ = std::max(launcherHosts_, header.world_size / header.local_size);
    }
    job_.processes.push_back(std::move(process));
  }

  void addRanksWithoutCalls() {
    std::set<std::optional<int>> taken;
    for (const ProcessCalls& process : job_.processes) taken.insert(process.rank);
    for (const auto& [notes, host] : ranksWithoutCalls_) {
      if (!worldSizes_.contains(notes.world_size) || notes.rank < 0 || notes.rank >= notes.world_size) continue;
      if (taken.insert(notes.rank).second) job_.processes.push_back(withNotes({.rank = notes.rank}, notes, host));
    }
  }

  /// A communicator that was created had all its members, so one that is not here was recorded elsewhere.
  [[nodiscard]] bool lacksKnownMember() const {
    std::map<std::string, int> missing;
    for (const ProcessCalls& process : job_.processes) {
      for (const Membership& membership : process.memberships) {
        if (membership.creation == Creation::Returned && !membership.id.empty())
          missing[membership.id] = membership.size;
      }
    }
    for (const ProcessCalls& process : job_.processes) {
      for (const Membership& membership : process.memberships) {
        // A split that has not returned has no id yet, and may be any of them.
        if (membership.creation != Creation::Returned && membership.id.empty()) return false;
        if (const auto found = missing.find(membership.id); found != missing.end()) --found->second;
      }
    }
    return std::ranges::any_of(missing, [](const auto& entry) { return entry.second > 0; });
  }

  JobCalls job_;
  std::set<std::string> names_;
  std::set<int> worldSizes_;
  std::vector<std::pair<ProcessNotes, std::string>> ranksWithoutCalls_;
  int tasks_ = 0;
  int launcherHosts_ = 0;
};

}  // namespace

bool holdsRecording(const fs::path& folder) { return !watchersOf(folder).empty(); }

JobCalls readRecordings(const std::vector<std::string>& folders) {
  RecordingMerger merger;
  for (const std::string& folder : folders) {
    const std::vector<WatcherFiles> watchers = watchersOf(folder);
    if (watchers.empty()) throw Error(ErrorKind::Input, folder + " holds no recording of ncclprobe watch or attach");
    for (const WatcherFiles& files : watchers) merger.addFromDisk(files);
  }
  return merger.finish(folders.size() == 1 ? folders.front() : "");
}

JobCalls mergeNotes(const std::vector<WatcherNotes>& notes) {
  RecordingMerger merger;
  for (size_t index = 0; index < notes.size(); ++index)
    merger.add({.name = std::to_string(index)}, notes[index], [](int) { return ""; });
  return merger.finish("");
}

JobCalls mergeRecordings(const std::vector<OwnRecording>& recordings) {
  RecordingMerger merger;
  for (const OwnRecording& own : recordings)
    merger.add({.name = own.name}, own.notes, [&](int number) { return own.records.at(number); });
  return merger.finish("");
}

JobCalls readRecordingWith(const OwnRecording& own, const fs::path& folder) {
  RecordingMerger merger;
  merger.add({folder / kRecordingFolder, own.name}, own.notes, [&](int number) { return own.records.at(number); });
  if (folder.empty()) return merger.finish("");
  for (const WatcherFiles& files : watchersIn(folder / kRecordingFolder)) merger.addFromDisk(files);
  return merger.finish(folder.string());
}

}  // namespace ncclprobe::evidence
