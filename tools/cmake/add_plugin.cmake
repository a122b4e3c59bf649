# troupe_add_plugin(NAME FILE...) builds libNAME.so from C++ sources and .proto files.
function(troupe_add_plugin name)
  add_library(${name} MODULE)
  troupe_add_sources(${name} ${ARGN})
  troupe_require_symbols(${name})
endfunction()

# troupe_add_program(NAME FILE...) does the same for a program with its own `main`.
function(troupe_add_program name)
  add_executable(${name} ${TROUPE_PROGRAM_SOURCES})
  troupe_add_sources(${name} ${ARGN})
endfunction()

function(troupe_add_sources name)
  set(sources ${ARGN})
  set(protos ${ARGN})
  list(FILTER sources EXCLUDE REGEX "\\.proto$")
  list(FILTER protos INCLUDE REGEX "\\.proto$")
  if(protos)
    # After FetchContent, what Troupe has found is not visible in the caller's folder.
    find_package(Protobuf REQUIRED QUIET)
    # A folder for each target, since a plugin and its client share their .proto files.
    set(folder ${CMAKE_CURRENT_BINARY_DIR}/${name}_messages)
    file(MAKE_DIRECTORY ${folder})
    protobuf_generate(APPEND_PATH LANGUAGE cpp OUT_VAR generated PROTOC_OUT_DIR ${folder}
                      IMPORT_DIRS ${Protobuf_IMPORT_DIRS} PROTOS ${protos})
    set_source_files_properties(${generated} PROPERTIES COMPILE_OPTIONS -w)
    target_include_directories(${name} SYSTEM PRIVATE ${folder})
  endif()
  target_sources(${name} PRIVATE ${sources} ${generated})
  target_link_libraries(${name} PRIVATE troupe::troupe)
  # Without a build type, CMake would give code that is slow, and backtraces without lines.
  target_compile_options(${name} BEFORE PRIVATE "$<$<CONFIG:>:-O2;-g>")
endfunction()

# Better a link error now than a failure to load on some node. A sanitizer's are in the program.
function(troupe_require_symbols name)
  if(NOT TROUPE_SANITIZE)
    target_link_options(${name} PRIVATE LINKER:--no-undefined)
  endif()
endfunction()
