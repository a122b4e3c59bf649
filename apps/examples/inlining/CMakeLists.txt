# Stands in for your own project: the libraries of five Debian packages, which `prepare` unpacks
# into PACKAGES.
cmake_minimum_required(VERSION 3.25)
project(inlining_example CXX)

set(PACKAGES ${CMAKE_CURRENT_SOURCE_DIR}/packages CACHE PATH "Where the packages are unpacked")
set(CMAKE_CXX_STANDARD 17)
add_compile_options(-Oz -w)

# The further arguments are patterns for its sources, within the package.
function(add_package name)
  set(folder ${PACKAGES}/${name})
  list(TRANSFORM ARGN PREPEND ${folder}/)
  file(GLOB sources ${ARGN})
  list(FILTER sources EXCLUDE REGEX "([Tt]est|windows|DLL)[^/]*$")
  add_library(${name} OBJECT ${sources})
  target_include_directories(${name} PRIVATE ${folder} ${folder}/include)
endfunction()

add_package(hunspell src/hunspell/*.cxx)
target_compile_definitions(hunspell PRIVATE HUNSPELL_STATIC)
add_package(leveldb db/*.cc table/*.cc util/*.cc)
target_compile_definitions(leveldb PRIVATE LEVELDB_PLATFORM_POSIX)
add_package(muparser src/*.cpp)
add_package(re2 re2/*.cc)
add_package(yaml-cpp src/*.cpp)
