cmake_minimum_required(VERSION 3.25)

file(STRINGS actors/sdk/troupe/version.hpp release_line REGEX "define TROUPE_RELEASE")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" release "${release_line}")
project(troupe VERSION ${release} LANGUAGES CXX)

option(TROUPE_TESTS "Build the tests" OFF)
option(TROUPE_WERROR "Treat warnings as errors" OFF)

include(GNUInstallDirs)
include(tools/cmake/compiler.cmake)
include(tools/cmake/dependencies.cmake)
include(tools/cmake/targets.cmake)

add_subdirectory(messages)
add_subdirectory(actors)
add_subdirectory(apps)
include(tools/cmake/package.cmake)
if(TROUPE_TESTS)
  add_subdirectory(tests)
  add_subdirectory(tools/benchmarks)
endif()
