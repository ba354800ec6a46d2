#include "inventory/system_files.hpp"

#include <fcntl.h>

#include <algorithm>
#include <array>

#include "model/descriptor.hpp"
#include "model/text.hpp"

namespace ncclprobe::inventory {

namespace fs = std::filesystem;

std::optional<std::string> SystemFiles::read(const std::string& path) const {
  const Descriptor file(::open(locate(path).c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return std::nullopt;
  std::string text;
  std::array<char, 4096> buffer{};
  ssize_t count = 0;
  while ((count = ::read(file.get(), buffer.data(), buffer.size())) > 0) text.append(buffer.data(), count);
  if (count < 0) return std::nullopt;
  return std::string(trim(text));
}

std::vector<std::string> SystemFiles::list(const std::string& folder) const {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(locate(folder), error), end; !error && entry != end; entry.increment(error)) {
    names.push_back(entry->path().filename().string());
  }
  std::sort(names.begin(), names.end());
  return names;
}

std::optional<Capacity> SystemFiles::capacity(const std::string& path) const {
  std::error_code error;
  const fs::space_info space = fs::space(locate(path), error);
  if (error || space.capacity == 0) return std::nullopt;
  return Capacity{space.capacity, space.available};
}

fs::path SystemFiles::locate(const std::string& path) const { return root_ / fs::path(path).relative_path(); }

}  // namespace ncclprobe::inventory
