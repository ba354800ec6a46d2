#include "evidence/tar_reader.hpp"

#include <archive.h>
#include <archive_entry.h>
#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <memory>

#include "model/error.hpp"
#include "model/text.hpp"

namespace ncclprobe::evidence {
namespace {

constexpr int64_t kMostBytes = 1 << 30;
constexpr size_t kMostEntries = 65536;
constexpr size_t kMostPathBytes = 4096;
constexpr const char* kTooLarge = "it unpacks to more than 1 GiB; unpack it yourself and name the folder";

struct Feed {
  const std::function<std::string_view()>& next;
  int64_t bytes = 0;
};

/// No exception may pass through libarchive.
la_ssize_t feedArchive(archive* in, void* state, const void** buffer) {
  Feed& feed = *static_cast<Feed*>(state);
  try {
    const std::string_view piece = feed.next();
    if ((feed.bytes += std::ssize(piece)) > kMostBytes) throw Error(ErrorKind::Input, kTooLarge);
    *buffer = piece.data();
    return std::ssize(piece);
  } catch (const std::exception& error) {
    archive_set_error(in, EIO, "%s", error.what());
    return -1;
  }
}

}  // namespace

bool looksLikeTar(std::string_view start) {
  using namespace std::string_view_literals;
  return start.size() >= 512 && (start.substr(257, 6) == "ustar\0"sv || start.substr(257, 8) == "ustar  \0"sv);
}

TarContents readTar(const std::string& name, const std::function<std::string_view()>& next) {
  const auto refuse = [&](std::string_view why) {
    return Error(ErrorKind::Input, fmt::format("cannot open the archive {}: {}", name, why));
  };
  Feed feed{next};
  const std::unique_ptr<archive, int (*)(archive*)> in(archive_read_new(), archive_read_free);
  const auto check = [&](bool fine) {
    if (fine) return;
    const char* why = archive_error_string(in.get());
    throw refuse(feed.bytes > kMostBytes ? kTooLarge
                                         : fmt::format("it is damaged or cut off ({})", why ? why : "no detail"));
  };
  archive_read_support_format_tar(in.get());
  check(archive_read_open(in.get(), &feed, nullptr, feedArchive, nullptr) == ARCHIVE_OK);

  TarContents contents;
  int64_t room = kMostBytes;  // by the stated sizes, which count a sparse file's holes
  for (size_t entries = 1;; ++entries) {
    archive_entry* entry = nullptr;
    const int result = archive_read_next_header(in.get(), &entry);
    if (result == ARCHIVE_EOF) break;
    check((result == ARCHIVE_OK || result == ARCHIVE_WARN) && archive_entry_pathname(entry) != nullptr);
    if (entries > kMostEntries) throw refuse(fmt::format("it has more than {} entries", kMostEntries));
    const std::string_view stated = archive_entry_pathname(entry);
    if (stated.size() > kMostPathBytes) throw refuse("a path in it is too long");
    const auto path = std::filesystem::path(stated).lexically_normal();
    if (path.is_absolute() || std::ranges::count(path, "..") > 0)
      throw refuse(fmt::format("the path {} leaves its folder", stated));
    if (archive_entry_filetype(entry) != AE_IFREG || archive_entry_hardlink(entry) != nullptr) {
      if (archive_entry_filetype(entry) != AE_IFDIR) contents.others.push_back(path);
      continue;
    }
    const int64_t size = archive_entry_size(entry);
    if (size < 0 || (room -= size) < 0) throw refuse(kTooLarge);
    std::string& content = contents.files[path] = std::string(size, '\0');
    check(size == 0 || archive_read_data(in.get(), content.data(), content.size()) == size);
  }
  // gzip's checksum comes after the archive's end.
  const void* ignored = nullptr;
  for (la_ssize_t bytes = 1; bytes > 0;) check((bytes = feedArchive(in.get(), &feed, &ignored)) >= 0);
  return contents;
}

}  // namespace ncclprobe::evidence
