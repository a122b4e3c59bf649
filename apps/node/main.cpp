#include "actors/coordinator/builtins.hpp"
#include "apps/node/command_line.hpp"

int main(int argc, char** argv) { troupe::run_command_line(argc, argv, troupe::builtin_parts()); }
