#pragma once

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name to declare.
/// Links a file's bytes into the program, between the symbols `name` and `name_end`.
#define TROUPE_EMBED(name, path)                                                   \
  asm(".pushsection .rodata\n.balign 64\n" #name ":\n.incbin \"" path "\"\n" #name \
      "_end:\n.popsection");                                                       \
  extern "C" __attribute__((visibility("hidden"))) const char name[], name##_end[]
// NOLINTEND(bugprone-macro-parentheses)
