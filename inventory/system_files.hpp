#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace ncclprobe::inventory {

struct Capacity {
  uint64_t bytes = 0;
  uint64_t free_bytes = 0;
};

/// Reads /sys, /proc and /dev under a root: "/" for the live host, or a recorded tree. Paths are written as on a host.
class SystemFiles {
 public:
  explicit SystemFiles(std::filesystem::path root = "/") : root_(std::move(root)) {}

  /// Without the white space around it; nothing if it cannot be read.
  [[nodiscard]] std::optional<std::string> read(const std::string& path) const;
  /// The names in a folder, sorted.
  [[nodiscard]] std::vector<std::string> list(const std::string& folder) const;
  /// Of the file system that holds the path; nothing if it states no limit.
  [[nodiscard]] std::optional<Capacity> capacity(const std::string& path) const;

 private:
  [[nodiscard]] std::filesystem::path locate(const std::string& path) const;

  std::filesystem::path root_;
};

}  // namespace ncclprobe::inventory
