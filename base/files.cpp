#include "base/files.hpp"

#include <fcntl.h>
#include <fmt/chrono.h>
#include <sys/stat.h>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/text.hpp"

namespace ncclprobe {
namespace {

/// Returns 0, or the errno of the write that failed.
int writeWhole(const Descriptor& file, std::string_view content) {
  while (!content.empty()) {
    const ssize_t written = ::write(file.get(), content.data(), content.size());
    if (written < 0) return errno;
    content.remove_prefix(written);
  }
  return 0;
}

}  // namespace

std::string readRegularFile(const std::filesystem::path& path, size_t mostBytes) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
  struct stat status {};
  if (!file || fstat(file.get(), &status) != 0) throw Error(ErrorKind::Input, std::strerror(errno));
  if (!S_ISREG(status.st_mode)) throw Error(ErrorKind::Input, "it is not a regular file");
  if (static_cast<size_t>(status.st_size) > mostBytes)
    throw Error(ErrorKind::Input, "it is larger than " + formatSize(mostBytes));
  std::string bytes(status.st_size, '\0');
  size_t filled = 0;
  for (ssize_t got = 0; (got = read(file.get(), bytes.data() + filled, bytes.size() - filled)) > 0;) filled += got;
  bytes.resize(filled);
  return bytes;
}

void writeNewFile(const std::filesystem::path& path, std::string_view content, mode_t mode) {
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  if (!file) throw systemError("cannot write " + path.string());
  if (const int code = writeWhole(file, content); code != 0) {
    unlink(path.c_str());
    throw systemError("cannot write " + path.string(), code);
  }
}

void writeAtomically(const std::filesystem::path& path, std::string_view content, mode_t mode) {
  const std::filesystem::path temporary =
      path.parent_path() / fmt::format(".{}.{}", path.filename().string(), getpid());
  writeNewFile(temporary, content, mode);
  if (rename(temporary.c_str(), path.c_str()) != 0) {
    const int code = errno;
    unlink(temporary.c_str());
    throw systemError("cannot write " + path.string(), code);
  }
}

void replaceOrRemove(const std::filesystem::path& path, std::string_view content) {
  try {
    writeAtomically(path, content);
  } catch (const Error&) {
    std::error_code ignored;
    if (!std::filesystem::is_regular_file(std::filesystem::symlink_status(path, ignored))) throw;
    if (unlink(path.c_str()) == 0) return writeAtomically(path, content);
    const Descriptor file(open(path.c_str(), O_WRONLY | O_TRUNC | O_CLOEXEC | O_NOFOLLOW));
    if (!file) throw systemError("cannot replace " + path.string() + ", which is now out of date");
    if (writeWhole(file, content) == 0) return;
    std::filesystem::resize_file(path, 0, ignored);
    throw;
  }
}

std::string datedFolderName() {
  const std::time_t time = std::time(nullptr);
  std::tm local{};
  localtime_r(&time, &local);
  return fmt::format("ncclprobe-{:%Y%m%d-%H%M%S}", local);
}

}  // namespace ncclprobe
