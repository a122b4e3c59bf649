troupe_library(troupe_inlining inlining COLD USES troupe_kernels troupe_process)
troupe_library(troupe_reports reports COLD USES troupe_coordinator)

troupe_library(troupe_dashboard dashboard HOT
  ALONE dashboard/server.cpp
  USES troupe_reports prometheus::core re2::re2)
target_link_libraries(troupe_dashboard PRIVATE httplib::httplib)
# As Debian builds cpp-httplib. They change the layout of its classes.
set_source_files_properties(dashboard/server.cpp PROPERTIES COMPILE_DEFINITIONS
  "CPPHTTPLIB_BROTLI_SUPPORT;CPPHTTPLIB_OPENSSL_SUPPORT;CPPHTTPLIB_ZLIB_SUPPORT")
troupe_embed_files(troupe_dashboard dashboard_assets dashboard/web/* ${CHART_JS})

troupe_library(troupe_commands cli cli/launch COLD USES troupe_dashboard troupe_inlining troupe_tasks)

# libtroupe.so: all of Troupe, and the target that users' plugins and node binaries link.
add_library(troupe_sdk SHARED command_line.cpp session.cpp)
add_library(troupe::troupe ALIAS troupe_sdk)
set_target_properties(troupe_sdk PROPERTIES OUTPUT_NAME troupe EXPORT_NAME troupe
                                            LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(troupe_sdk PRIVATE troupe_commands CLI11::CLI11
                                 PUBLIC fmt::fmt protobuf::libprotobuf tl::expected)
target_include_directories(troupe_sdk INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/actors/sdk> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_include_directories(troupe_sdk SYSTEM INTERFACE
  $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/generated>)
target_compile_options(troupe_sdk PRIVATE ${TROUPE_LEAST_OPTIMISATION})
target_compile_features(troupe_sdk PUBLIC cxx_std_20)
# Users' objectives and optimizers need the same bits on every CPU too.
target_compile_options(troupe_sdk INTERFACE -ffp-contract=off)
# Calls within the library then need no lookup at start-up.
target_link_options(troupe_sdk PRIVATE LINKER:-Bsymbolic-functions)
# Packed relocations spare each process 0.7 MiB. Only glibc 2.36 and later can load them.
include(CheckSourceRuns)
block()
  set(CMAKE_REQUIRED_LINK_OPTIONS -pie LINKER:-z,pack-relative-relocs)
  set(CMAKE_REQUIRED_QUIET ON)
  check_source_runs(CXX "int main() {}" TROUPE_PACKS_RELOCATIONS)
endblock()
if(TROUPE_PACKS_RELOCATIONS)
  target_link_options(troupe_sdk PRIVATE LINKER:-z,pack-relative-relocs)
endif()
troupe_require_symbols(troupe_sdk)
set(exports ${PROJECT_SOURCE_DIR}/tools/cmake/exports.map)
target_link_options(troupe_sdk PRIVATE LINKER:--version-script=${exports})
set_target_properties(troupe_sdk PROPERTIES LINK_DEPENDS ${exports})

add_executable(troupe main.cpp ${TROUPE_PROGRAM_SOURCES})
target_link_libraries(troupe PRIVATE troupe::troupe)
set_target_properties(troupe PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                                        INSTALL_RPATH $ORIGIN/../${CMAKE_INSTALL_LIBDIR})
