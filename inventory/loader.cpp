#include "inventory/loader.hpp"

#include <elf.h>

#include <cstring>

namespace ncclprobe::inventory {
namespace {

template <typename Record>
std::optional<Record> recordAt(const Descriptor& file, uint64_t offset) {
  Record record{};
  const bool whole = ::pread(file.get(), &record, sizeof record, static_cast<off_t>(offset)) == sizeof record;
  return whole ? std::optional(record) : std::nullopt;
}

}  // namespace

std::vector<std::string> cachedLibraries(const SystemFiles& files, std::string_view prefix) {
  constexpr size_t kCountAt = 20;
  constexpr size_t kHeaderBytes = 48;
  constexpr size_t kEntryBytes = 24;  // flags, then the offsets of the name and of the path
  constexpr uint32_t kArchitectureBits = 0xff00;
  std::string cache = files.readBytes("/etc/ld.so.cache").value_or("");
  cache.erase(0, cache.find("glibc-ld.so.cache1.1"));
  if (cache.size() < kHeaderBytes) return {};
  const auto number = [&](size_t at) {
    uint32_t value = 0;
    std::memcpy(&value, cache.data() + at, sizeof value);
    return value;
  };
  const auto text = [&](size_t at) {
    return std::string_view(cache.c_str() + std::min<size_t>(number(at), cache.size()));
  };
  const size_t end = std::min(cache.size(), kHeaderBytes + number(kCountAt) * kEntryBytes);
  std::vector<std::string> paths;
  for (size_t at = kHeaderBytes; at + kEntryBytes <= end; at += kEntryBytes) {
    const bool is64Bit = (number(at) & kArchitectureBits) != 0;
    if (is64Bit && text(at + 4).starts_with(prefix)) paths.emplace_back(text(at + 8));
  }
  return paths;
}

bool hasRunpath(const SystemFiles& files, const std::string& library) {
  const Descriptor file = files.open(library);
  const auto header = recordAt<Elf64_Ehdr>(file, 0);
  if (!header || std::memcmp(header->e_ident, ELFMAG, SELFMAG) != 0) return false;
  for (size_t i = 0; i < header->e_phnum; ++i) {
    const auto segment = recordAt<Elf64_Phdr>(file, header->e_phoff + i * sizeof(Elf64_Phdr));
    if (!segment || segment->p_type != PT_DYNAMIC) continue;
    for (uint64_t at = 0; at < segment->p_filesz; at += sizeof(Elf64_Dyn)) {
      const auto entry = recordAt<Elf64_Dyn>(file, segment->p_offset + at);
      if (!entry || entry->d_tag == DT_NULL) break;
      if (entry->d_tag == DT_RUNPATH) return true;
    }
  }
  return false;
}

}  // namespace ncclprobe::inventory
