#include "apps/inlining/elf.hpp"

#include <elf.h>

#include <cstring>

namespace troupe::inlining {
namespace {

Result<std::string_view> part(std::string_view file, std::uint64_t offset, std::uint64_t size) {
  if (offset > file.size() || size > file.size() - offset) {
    return fail("the object file is cut short");
  }
  return file.substr(offset, size);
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
  for (std::uint64_t index = 1; index < count; ++index) {
    const SectionHeader section = TRY(header_at(index));
    const std::string_view name =
        names.substr(std::min<std::size_t>(section.sh_name, names.size()));
    const std::string_view content =
        section.sh_type == SHT_NOBITS ? "" : TRY(part(file, section.sh_offset, section.sh_size));
    sections.push_back(
        {name.substr(0, name.find('\0')), section.sh_flags, section.sh_size, content});
  }
  return sections;
}

}  // namespace

Result<std::vector<Section>> read_sections(std::string_view file) {
  if (!file.starts_with(ELFMAG) || file.size() < EI_NIDENT || file[EI_DATA] != ELFDATA2LSB) {
    return fail("the compiler's output is not a little-endian ELF object");
  }
  return file[EI_CLASS] == ELFCLASS32 ? sections_of<Elf32_Ehdr, Elf32_Shdr>(file)
                                      : sections_of<Elf64_Ehdr, Elf64_Shdr>(file);
}

Result<CodeSize> measure(std::string_view file) {
  CodeSize size;
  for (const Section& section : TRY(read_sections(file))) {
    const bool executable = (section.flags & SHF_EXECINSTR) != 0;
    if ((section.flags & SHF_ALLOC) != 0 && (executable || (section.flags & SHF_WRITE) == 0)) {
      size.text += section.size;
      size.executable += executable ? section.size : 0;
    }
  }
  return size;
}

}  // namespace troupe::inlining
