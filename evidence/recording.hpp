#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "model/watcher.hpp"

namespace ncclprobe::evidence {

/// Tells whether this is the --out folder of a `watch` or an `attach`, or the folder `recording` inside that.
bool holdsRecording(const std::filesystem::path& folder);

/// Merges the recordings of one job. What is damaged is left out, and named in `unseen`. Throws ErrorKind::Input for a
/// folder that holds no recording, or one of a newer version.
JobCalls readRecordings(const std::vector<std::string>& folders);

/// Merges what `attach` has seen on each host.
JobCalls mergeNotes(const std::vector<WatcherNotes>& notes);

/// What a running `watch` holds in memory.
struct OwnRecording {
  std::string name;
  WatcherNotes notes;
  std::map<int, std::string> records;  ///< They are the contents of its .calls files, by number.
};

/// Merges those of several hosts.
JobCalls mergeRecordings(const std::vector<OwnRecording>& recordings);

/// Merges one with what the others have saved, so that a verdict needs no disk. `folder` need not exist.
JobCalls readRecordingWith(const OwnRecording& own, const std::filesystem::path& folder);

}  // namespace ncclprobe::evidence
