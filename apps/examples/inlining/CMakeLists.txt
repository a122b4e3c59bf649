# Stands in for your own project: C and C++ sources from four Debian packages, which `prepare`
# unpacks into PACKAGES.
cmake_minimum_required(VERSION 3.25)
project(inlining_example C CXX)

set(PACKAGES ${CMAKE_CURRENT_SOURCE_DIR}/packages CACHE PATH "Where the packages are unpacked")
set(CMAKE_CXX_STANDARD 17)
add_compile_options(-Oz -w)

# ---- googletest: both libraries, the samples, and the tests whose source is under 10 kB

set(gtest ${PACKAGES}/googletest/usr/src/googletest/googletest)
set(gmock ${PACKAGES}/googletest/usr/src/googletest/googlemock)
file(GLOB library ${gtest}/src/*.cc ${gmock}/src/*.cc)
list(FILTER library EXCLUDE REGEX "(-all|_main)\\.cc$")
add_library(googletest STATIC ${library})
target_include_directories(googletest PUBLIC ${gtest} ${gtest}/include ${gmock} ${gmock}/include)

file(GLOB samples ${gtest}/samples/sample[1-8].cc ${gtest}/samples/sample[1-8]_unittest.cc)
add_executable(samples ${samples} ${gtest}/src/gtest_main.cc)
target_link_libraries(samples PRIVATE googletest)

file(GLOB tests ${gtest}/test/*.cc ${gmock}/test/*.cc)
list(FILTER tests EXCLUDE REGEX "_(all|ex)_test\\.cc$")
add_library(short_tests OBJECT EXCLUDE_FROM_ALL)
target_link_libraries(short_tests PRIVATE googletest)
foreach(test IN LISTS tests)
  file(SIZE ${test} bytes)
  if(bytes LESS 10000)
    target_sources(short_tests PRIVATE ${test})
  endif()
endforeach()

# ---- zlib: the examples. infcover.c needs the library's private headers.

file(GLOB examples ${PACKAGES}/zlib1g-dev/usr/share/doc/zlib1g-dev/examples/*.c)
list(FILTER examples EXCLUDE REGEX "infcover")
add_library(zlib_examples OBJECT EXCLUDE_FROM_ALL ${examples})
target_include_directories(zlib_examples PRIVATE ${PACKAGES}/zlib1g-dev/usr/include)

# ---- stb: each header that needs no settings, compiled as C with its implementation

add_library(stb OBJECT EXCLUDE_FROM_ALL)
foreach(name c_lexer divide ds dxt hexwave image image_resize image_write
             include leakcheck perlin rect_pack sprintf truetype vorbis)
  set(header ${PACKAGES}/libstb-dev/usr/include/stb/stb_${name}.h)
  string(TOUPPER STB_${name}_IMPLEMENTATION switch)
  set_source_files_properties(${header} PROPERTIES LANGUAGE C COMPILE_DEFINITIONS ${switch})
  target_sources(stb PRIVATE ${header})
endforeach()
target_compile_options(stb PRIVATE "SHELL:-include string.h")

# ---- nlohmann-json: every twentieth example

file(GLOB examples ${PACKAGES}/nlohmann-json3-dev/usr/share/doc/nlohmann-json3-dev/examples/*.cpp)
list(LENGTH examples count)
add_library(json_examples OBJECT EXCLUDE_FROM_ALL)
target_include_directories(json_examples PRIVATE ${PACKAGES}/nlohmann-json3-dev/usr/include)
foreach(index RANGE 1 ${count} 20)
  list(GET examples ${index} example)
  target_sources(json_examples PRIVATE ${example})
endforeach()
