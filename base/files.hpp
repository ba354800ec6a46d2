#pragma once

#include <sys/types.h>

#include <filesystem>
#include <string>
#include <string_view>

namespace ncclprobe {

/// Never blocks on a pipe or a device. Throws ErrorKind::Input unless it is a regular file of at most `mostBytes`.
std::string readRegularFile(const std::filesystem::path& path, size_t mostBytes);
/// Throws ErrorKind::System, with the code EEXIST if the file exists. A write that fails leaves no file behind.
void writeNewFile(const std::filesystem::path& path, std::string_view content, mode_t mode = 0666);
/// Replaces the file in one step, so that a reader never sees half of it. Throws ErrorKind::System.
void writeAtomically(const std::filesystem::path& path, std::string_view content, mode_t mode = 0666);
/// Does the same for a file whose old content would mislead. If there is no room for both, or the folder has become
/// read-only, it gives up the single step. If it throws, the old content is gone, unless the disk forbids even that.
void replaceOrRemove(const std::filesystem::path& path, std::string_view content);

/// Gives a name such as "ncclprobe-20270104-101500".
std::string datedFolderName();

}  // namespace ncclprobe
