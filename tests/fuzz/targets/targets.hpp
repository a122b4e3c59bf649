#pragma once

#include <map>
#include <string>
#include <string_view>

namespace troupe::fuzz {

/// Feeds one input to a parser, and aborts if that does what it never may.
using Target = void (*)(std::string_view input);

/// By the name of its folder under seeds/.
const std::map<std::string, Target>& targets();

void fuzz_letters(std::string_view input);
void fuzz_link(std::string_view input);
void fuzz_store(std::string_view input);
void fuzz_tasks(std::string_view input);
void require(bool holds, const char* what);

}  // namespace troupe::fuzz
