#pragma once

#include <cstring>
#include <functional>
#include <string>
#include <string_view>

#include "base/error.hpp"
#include "model/memory_layout.hpp"

namespace ncclprobe::evidence {

/// Reads another process's memory. It gives fewer bytes if the rest cannot be read.
using ReadMemory = std::function<std::string(uint64_t address, size_t size)>;

/// A process's memory and its layout. Neither is trusted, so the number of reads is limited.
class TypedMemory {
 public:
  TypedMemory(const MemoryLayout& layout, ReadMemory read) : layout_(layout), read_(std::move(read)) {}

  [[nodiscard]] const MemoryLayout& layout() const { return layout_; }

  /// Throws ErrorKind::Input unless all the bytes can be read.
  std::string bytes(uint64_t address, size_t size) {
    if (--readsLeft_ < 0) throw Error(ErrorKind::Input, "its tables are too large, or damaged");
    std::string found = address == 0 ? "" : read_(address, size);
    if (found.size() != size) throw Error(ErrorKind::Input, "its tables point to memory that cannot be read");
    return found;
  }

  uint64_t number(uint64_t address, uint64_t size) {
    uint64_t value = 0;
    if (size > sizeof value)
      throw Error(ErrorKind::Input, "its debug information describes a number as something else");
    std::memcpy(&value, bytes(address, size).data(), size);
    return value;
  }

  std::string text(uint64_t address, size_t most) {
    const std::string found = address == 0 ? "" : read_(address, most);
    return found.substr(0, found.find('\0'));
  }

 private:
  const MemoryLayout& layout_;
  ReadMemory read_;
  int readsLeft_ = 1 << 19;
};

/// A struct in that memory. Reading a member throws ErrorKind::Library if this build lacks it.
class StructView {
 public:
  StructView(TypedMemory& memory, std::string_view type, uint64_t address)
      : memory_(&memory), type_(type), address_(address) {}

  explicit operator bool() const { return address_ != 0; }
  [[nodiscard]] uint64_t address() const { return address_; }
  [[nodiscard]] bool has(std::string_view member) const { return memory_->layout().members.contains(nameOf(member)); }

  [[nodiscard]] MemberLayout layoutOf(std::string_view member) const {
    const auto found = memory_->layout().members.find(nameOf(member));
    if (found == memory_->layout().members.end()) throw Error(ErrorKind::Library, "it has no " + nameOf(member));
    return found->second;
  }

  [[nodiscard]] uint64_t addressOf(std::string_view member, uint64_t index = 0) const {
    const MemberLayout place = layoutOf(member);
    if (index >= place.count || address_ == 0)
      throw Error(ErrorKind::Input, "its tables are damaged at " + nameOf(member));
    return address_ + place.offset + index * place.size;
  }

  [[nodiscard]] uint64_t number(std::string_view member, uint64_t index = 0) const {
    return memory_->number(addressOf(member, index), layoutOf(member).size);
  }
  [[nodiscard]] int integer(std::string_view member) const { return static_cast<int>(number(member)); }

  /// Follows a pointer.
  [[nodiscard]] StructView target(std::string_view member, std::string_view type) const {
    return {*memory_, type, number(member)};
  }
  /// Takes an element of a member that is an array.
  [[nodiscard]] StructView element(std::string_view member, uint64_t index, std::string_view type) const {
    return {*memory_, type, addressOf(member, index)};
  }
  /// Takes this struct as the first of an array.
  [[nodiscard]] StructView operator[](uint64_t index) const {
    const auto size = memory_->layout().type_sizes.find(type_);
    if (size == memory_->layout().type_sizes.end()) throw Error(ErrorKind::Library, "it has no " + std::string(type_));
    return {*memory_, type_, address_ + index * size->second};
  }

 private:
  [[nodiscard]] std::string nameOf(std::string_view member) const {
    return std::string(type_).append(".").append(member);
  }

  TypedMemory* memory_;
  std::string_view type_;
  uint64_t address_;
};

}  // namespace ncclprobe::evidence
