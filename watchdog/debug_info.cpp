#include "watchdog/debug_info.hpp"

#include <dwarf.h>
#include <elfutils/libdw.h>
#include <gelf.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <set>

#include "base/error.hpp"
#include "base/text.hpp"

namespace ncclprobe::watchdog {
namespace {

using ElfFile = std::unique_ptr<Elf, int (*)(Elf*)>;

ElfFile openElf(const Descriptor& file) {
  elf_version(EV_CURRENT);
  return {elf_begin(file.get(), ELF_C_READ_MMAP, nullptr), elf_end};
}

template <typename Visit>
void eachDefinedSymbol(Elf* elf, Visit visit) {
  for (Elf_Scn* section = elf_nextscn(elf, nullptr); section != nullptr; section = elf_nextscn(elf, section)) {
    GElf_Shdr header{};
    if (gelf_getshdr(section, &header) == nullptr || (header.sh_type != SHT_SYMTAB && header.sh_type != SHT_DYNSYM))
      continue;
    Elf_Data* data = elf_getdata(section, nullptr);
    GElf_Sym symbol{};
    for (int index = 0; gelf_getsym(data, index, &symbol) != nullptr; ++index) {
      const char* name = elf_strptr(elf, header.sh_link, symbol.st_name);
      if (name != nullptr && symbol.st_shndx != SHN_UNDEF) visit(std::string_view(name), symbol);
    }
  }
}

template <typename Visit>
void eachChild(Dwarf_Die parent, Visit visit) {
  Dwarf_Die child{};
  for (int end = dwarf_child(&parent, &child); end == 0; end = dwarf_siblingof(&child, &child)) visit(child);
}

std::string_view nameOfEntry(Dwarf_Die entry) {
  const char* name = dwarf_diename(&entry);
  return name == nullptr ? "" : name;
}

uint64_t numberIn(Dwarf_Die entry, unsigned attribute) {
  Dwarf_Attribute found{};
  Dwarf_Word value = 0;
  return dwarf_formudata(dwarf_attr(&entry, attribute, &found), &value) == 0 ? value : 0;
}

/// Gives the type of a member or of an array's elements, without typedefs and qualifiers.
std::optional<Dwarf_Die> typeOf(Dwarf_Die entry) {
  Dwarf_Attribute attribute{};
  Dwarf_Die type{};
  if (dwarf_formref_die(dwarf_attr(&entry, DW_AT_type, &attribute), &type) == nullptr) return std::nullopt;
  return dwarf_peel_type(&type, &type) == 0 ? std::optional(type) : std::nullopt;
}

uint64_t sizeOf(Dwarf_Die type) {
  Dwarf_Word size = 0;
  return dwarf_aggregate_size(&type, &size) == 0 ? size : 0;
}

struct Place {
  Dwarf_Die type;
  uint64_t offset = 0;
};

/// It looks into unnamed unions and structs too. Bit fields are left out.
std::optional<Place> findMember(Place outer, std::string_view name, int depth = 0) {
  constexpr int kMostDepth = 4;
  std::optional<Place> found;
  eachChild(outer.type, [&](Dwarf_Die child) {
    if (found || dwarf_tag(&child) != DW_TAG_member || dwarf_hasattr(&child, DW_AT_bit_size) != 0) return;
    const std::optional<Dwarf_Die> type = typeOf(child);
    if (!type) return;
    const Place inner{*type, outer.offset + numberIn(child, DW_AT_data_member_location)};
    if (nameOfEntry(child) == name) found = inner;
    if (nameOfEntry(child).empty() && depth < kMostDepth) found = findMember(inner, name, depth + 1);
  });
  return found;
}

std::optional<MemberLayout> layoutOf(Dwarf_Die type, const std::vector<std::string>& path) {
  std::optional<Place> place = Place{type};
  for (size_t step = 1; place && step < path.size(); ++step) place = findMember(*place, path[step]);
  if (!place) return std::nullopt;
  const auto element = dwarf_tag(&place->type) == DW_TAG_array_type ? typeOf(place->type) : place->type;
  const uint64_t size = element ? sizeOf(*element) : 0;
  if (size == 0) return std::nullopt;
  return MemberLayout{place->offset, size, sizeOf(place->type) / size};
}

class LayoutReader {
 public:
  LayoutReader(const LayoutRequest& request, MemoryLayout& layout)
      : enumerators_(request.enumerators.begin(), request.enumerators.end()), layout_(layout) {
    for (const std::string& member : request.members) members_[member.substr(0, member.find('.'))].push_back(member);
  }

  [[nodiscard]] bool finished() const { return members_.empty() && enumerators_.empty(); }

  void read(Dwarf_Die entry) {
    const int tag = dwarf_tag(&entry);
    if (tag == DW_TAG_enumeration_type) {
      eachChild(entry, [&](Dwarf_Die value) {
        if (const auto wanted = enumerators_.find(nameOfEntry(value)); wanted != enumerators_.end())
          layout_.enumerators[enumerators_.extract(wanted).value()] = numberIn(value, DW_AT_const_value);
      });
    }
    if ((tag != DW_TAG_structure_type && tag != DW_TAG_union_type) || dwarf_hasattr(&entry, DW_AT_declaration) != 0)
      return;
    const auto wanted = members_.find(nameOfEntry(entry));
    if (wanted == members_.end()) return;
    layout_.type_sizes[wanted->first] = sizeOf(entry);
    for (const std::string& member : wanted->second) {
      if (const auto found = layoutOf(entry, split(member, '.'))) layout_.members[member] = *found;
    }
    members_.erase(wanted);
  }

 private:
  std::map<std::string, std::vector<std::string>, std::less<>> members_;  ///< By their type.
  std::set<std::string, std::less<>> enumerators_;
  MemoryLayout& layout_;
};

}  // namespace

MemoryLayout readLayout(const Descriptor& library, uint64_t base, const LayoutRequest& request) {
  const ElfFile elf = openElf(library);
  const std::unique_ptr<Dwarf, int (*)(Dwarf*)> dwarf(dwarf_begin_elf(elf.get(), DWARF_C_READ, nullptr), dwarf_end);
  if (!dwarf) throw Error(ErrorKind::Library, "it has no debug information");
  MemoryLayout layout;
  LayoutReader reader(request, layout);
  Dwarf_CU* unit = nullptr;
  Dwarf_Die top{};
  while (!reader.finished() && dwarf_get_units(dwarf.get(), unit, &unit, nullptr, nullptr, &top, nullptr) == 0)
    eachChild(top, [&](Dwarf_Die entry) { reader.read(entry); });

  std::map<std::string, std::string, std::less<>> symbols;
  for (const std::string& name : request.variables) {
    symbols[name] = name;
    symbols["_ZL" + std::to_string(name.size()) + name] = name;  // C++ spells a static variable so.
  }
  eachDefinedSymbol(elf.get(), [&](std::string_view name, const GElf_Sym& symbol) {
    if (const auto wanted = symbols.find(name); wanted != symbols.end())
      layout.variables[wanted->second] = {base + symbol.st_value, symbol.st_size};
  });
  return layout;
}

bool definesSymbol(const Descriptor& library, std::string_view prefix) {
  bool found = false;
  eachDefinedSymbol(openElf(library).get(),
                    [&](std::string_view name, const GElf_Sym&) { found |= name.starts_with(prefix); });
  return found;
}

}  // namespace ncclprobe::watchdog
