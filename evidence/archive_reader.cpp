#include "evidence/archive_reader.hpp"

#include <archive.h>
#include <archive_entry.h>
#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <memory>
#include <vector>

namespace ncclprobe::evidence {
namespace {

constexpr size_t kMostPathBytes = 4096;

class ArchiveStream {
 public:
  using Support = int (*)(archive*);

  ArchiveStream(ByteSource packed, std::initializer_list<Support> kinds)
      : packed_(std::move(packed)), piece_(kPieceBytes), archive_(archive_read_new(), archive_read_free) {
    // A libarchive that lacks a codec warns here, and would start another program for it.
    if (std::ranges::any_of(kinds, [&](Support support) { return support(archive_.get()) != ARCHIVE_OK; })) {
      stop("this build's libarchive cannot unpack it");
    } else if (archive_read_open(archive_.get(), this, nullptr, feed, nullptr) != ARCHIVE_OK) {
      stopAtDamage();
    }
  }

  ArchiveStream(const ArchiveStream&) = delete;
  ArchiveStream& operator=(const ArchiveStream&) = delete;

  /// Returns null at the end.
  archive_entry* nextEntry() {
    archive_entry* entry = nullptr;
    const int result = stopped_ ? ARCHIVE_EOF : archive_read_next_header(archive_.get(), &entry);
    inEntry_ = result == ARCHIVE_OK || result == ARCHIVE_WARN;
    encrypted_ = inEntry_ && archive_entry_is_encrypted(entry) != 0;
    if (!inEntry_ && result != ARCHIVE_EOF) stopAtDamage();
    return inEntry_ ? entry : nullptr;
  }

  std::string_view nextPiece() {
    constexpr size_t kStepBytes = 512;  // A call that meets damage loses what it has read.
    size_t filled = 0;
    while (inEntry_ && filled < piece_.size()) {
      const la_ssize_t bytes =
          archive_read_data(archive_.get(), piece_.data() + filled, std::min(kStepBytes, piece_.size() - filled));
      if (bytes < 0) stopAtDamage();
      inEntry_ = bytes > 0;
      if (inEntry_) filled += bytes;
    }
    return {piece_.data(), packed_.file->admit(packed_.layer + 1, filled) ? filled : 0};
  }

  void stop(std::string_view why) {
    packed_.file->complain(packed_.name, why);
    stopped_ = true;
  }

 private:
  static ssize_t feed(archive* /*in*/, void* self, const void** buffer) {
    const std::string_view piece = static_cast<ArchiveStream*>(self)->packed_.next();
    *buffer = piece.data();
    return std::ssize(piece);
  }

  void stopAtDamage() {
    if (encrypted_) return stop("it is encrypted");
    const char* why = archive_error_string(archive_.get());
    stop(fmt::format("it is damaged or cut off ({})", why != nullptr ? why : "no detail"));
  }

  ByteSource packed_;
  std::vector<char> piece_;
  bool inEntry_ = false;
  bool encrypted_ = false;
  bool stopped_ = false;
  std::unique_ptr<archive, int (*)(archive*)> archive_;
};

void drain(const Pieces& next) {
  while (!next().empty()) {
  }
}

}  // namespace

void readEntries(const ByteSource& archive, const EntryVisitor& visit) {
  ArchiveStream stream(archive, {archive_read_support_format_tar, archive_read_support_format_zip_streamable});
  const Pieces content = [&] { return stream.nextPiece(); };
  uint64_t number = 0;
  for (archive_entry* entry = stream.nextEntry(); entry && archive.file->admitEntry(); entry = stream.nextEntry()) {
    ++number;
    // libarchive gives no name if it cannot convert its letters.
    const char* name = archive_entry_pathname(entry);
    const std::string stated = name != nullptr ? name : fmt::format("(entry {})", number);
    if (stated.size() > kMostPathBytes)
      return stream.stop(fmt::format("a path in it is longer than {} bytes", kMostPathBytes));
    const auto path = std::filesystem::path(stated).lexically_normal();
    if (path.is_absolute() || std::ranges::count(path, "..") > 0)
      return stream.stop(fmt::format("the path {} points outside the archive", stated));
    if (archive_entry_filetype(entry) != AE_IFDIR) {
      const bool regular = archive_entry_filetype(entry) == AE_IFREG && archive_entry_hardlink(entry) == nullptr;
      visit({path, regular, static_cast<uint64_t>(archive_entry_size(entry))},
            {archive.name + "/" + path.string(), content, archive.file, archive.layer + 1});
    }
    drain(content);  // What libarchive skips by itself would pass the limits unseen.
  }
  drain(archive.next);  // Gzip's checksum comes after the archive's end.
}

ByteSource decompressed(const ByteSource& packed) {
  const std::initializer_list<ArchiveStream::Support> kinds{
      archive_read_support_filter_xz, archive_read_support_filter_zstd, archive_read_support_filter_bzip2,
      archive_read_support_format_raw, archive_read_support_format_empty};
  auto stream = std::make_shared<ArchiveStream>(packed, kinds);
  stream->nextEntry();
  return {packed.name, [stream] { return stream->nextPiece(); }, packed.file, packed.layer + 1};
}

}  // namespace ncclprobe::evidence
