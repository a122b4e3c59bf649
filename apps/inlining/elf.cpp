#include "apps/inlining/elf.hpp"

#include <elf.h>

#include <cstring>
#include <set>

namespace troupe::inlining {
namespace {

Result<std::string_view> part(std::string_view file, std::uint64_t offset, std::uint64_t size) {
  if (offset > file.size() || size > file.size() - offset) {
    return fail("the object file is cut short");
  }
  return file.substr(offset, size);
}

std::string_view text_at(std::string_view table, std::size_t offset) {
  table.remove_prefix(std::min(offset, table.size()));
  return table.substr(0, table.find('\0'));
}

template <class Record>
Result<Record> record_at(std::string_view file, std::uint64_t offset) {
  Record record;
  std::memcpy(&record, TRY(part(file, offset, sizeof record)).data(), sizeof record);
  return record;
}

template <class FileHeader, class SectionHeader>
Result<std::vector<Section>> sections_of(std::string_view file) {
  const auto header = TRY(record_at<FileHeader>(file, 0));
  const auto header_at = [&](std::uint64_t index) {
    return record_at<SectionHeader>(file, header.e_shoff + index * sizeof(SectionHeader));
  };
  // Numbers too large for the file's header are kept in the first section's.
  const SectionHeader first = TRY(header_at(0));
  const std::uint64_t count = header.e_shnum != 0 ? header.e_shnum : first.sh_size;
  const SectionHeader table =
      TRY(header_at(header.e_shstrndx != SHN_XINDEX ? header.e_shstrndx : first.sh_link));
  const std::string_view names = TRY(part(file, table.sh_offset, table.sh_size));

  std::vector<Section> sections;
  for (std::uint64_t index = 0; index < count; ++index) {
    const SectionHeader section = TRY(header_at(index));

    const std::string_view content = section.sh_type == SHT_NOBITS || index == 0
                                         ? ""
                                         : TRY(part(file, section.sh_offset, section.sh_size));
    sections.push_back({text_at(names, section.sh_name), section.sh_flags, section.sh_size, content,
                        section.sh_type, section.sh_link, section.sh_info});
  }
  return sections;
}

/// Divides an object's sections between itself and its COMDAT groups.
template <class Symbol>
class Measurer {
public:
  explicit Measurer(std::vector<Section> sections)
      : sections_(std::move(sections)), owners_(sections_.size(), &size_.own) {}

  Result<ObjectSize> measure() {
    for (const Section& section : sections_) {
      TRY(section.type == SHT_GROUP ? read_group(section) : Result<>());
      TRY(section.type == SHT_SYMTAB ? find_functions(section) : Result<>());
    }
    for (std::size_t index = 0; index < sections_.size(); ++index) {
      const Section& section = sections_[index];
      const bool executable = (section.flags & SHF_EXECINSTR) != 0;
      const auto bytes = static_cast<double>(section.size);
      if ((section.flags & SHF_ALLOC) == 0 || (!executable && (section.flags & SHF_WRITE) != 0)) {
        continue;
      }
      if (section.name != ".eh_frame" || functions_.empty()) {
        owners_[index]->add({bytes, executable ? bytes : 0});
        continue;
      }
      // It has an entry for each function, of about one size, and the linker drops that with it.
      for (const auto& [home, address] : functions_) {
        owners_[home]->text += bytes / static_cast<double>(functions_.size());
      }
    }
    return std::move(size_);
  }

private:
  /// A group is a word of flags and then the numbers of its sections. A symbol gives its name.
  Result<> read_group(const Section& group) {
    if (group.link >= sections_.size() || sections_[group.link].link >= sections_.size()) {
      return fail("the object file is damaged");
    }
    const Section& symbols = sections_[group.link];
    const auto symbol = TRY(record_at<Symbol>(symbols.content, group.info * sizeof(Symbol)));
    if ((TRY(record_at<std::uint32_t>(group.content, 0)) & GRP_COMDAT) == 0) {
      return {};
    }
    CodeSize& owner =
        size_.shareable[std::string(text_at(sections_[symbols.link].content, symbol.st_name))];
    for (std::size_t at = sizeof(std::uint32_t); at < group.content.size();
         at += sizeof(std::uint32_t)) {
      if (const auto member = TRY(record_at<std::uint32_t>(group.content, at));
          member < owners_.size()) {
        owners_[member] = &owner;
      }
    }
    return {};
  }

  Result<> find_functions(const Section& symbols) {
    for (std::size_t at = 0; at < symbols.content.size(); at += sizeof(Symbol)) {
      const auto symbol = TRY(record_at<Symbol>(symbols.content, at));
      if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC && symbol.st_shndx != SHN_UNDEF &&
          symbol.st_shndx < std::min<std::size_t>(sections_.size(), SHN_LORESERVE)) {
        functions_.emplace(symbol.st_shndx, symbol.st_value);
      }
    }
    return {};
  }

  ObjectSize size_;
  std::vector<Section> sections_;
  /// By section.
  std::vector<CodeSize*> owners_;
  /// Each one's section and address, since a function may have several names.
  std::set<std::pair<std::size_t, std::uint64_t>> functions_;
};

}  // namespace

Result<std::vector<Section>> read_sections(std::string_view file) {
  if (!file.starts_with(ELFMAG) || file.size() < EI_NIDENT || file[EI_DATA] != ELFDATA2LSB) {
    return fail("the compiler's output is not a little-endian ELF object");
  }
  return file[EI_CLASS] == ELFCLASS32 ? sections_of<Elf32_Ehdr, Elf32_Shdr>(file)
                                      : sections_of<Elf64_Ehdr, Elf64_Shdr>(file);
}

Result<ObjectSize> measure(std::string_view file) {
  std::vector<Section> sections = TRY(read_sections(file));
  return file[EI_CLASS] == ELFCLASS32 ? Measurer<Elf32_Sym>(std::move(sections)).measure()
                                      : Measurer<Elf64_Sym>(std::move(sections)).measure();
}

}  // namespace troupe::inlining
