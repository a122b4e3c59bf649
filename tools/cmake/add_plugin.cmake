# troupe_add_plugin(NAME FILE...) builds libNAME.so from C++ sources and .proto files.
function(troupe_add_plugin name)
  set(sources ${ARGN})
  set(protos ${ARGN})
  list(FILTER sources EXCLUDE REGEX "\\.proto$")
  list(FILTER protos INCLUDE REGEX "\\.proto$")
  if(protos)
    # After FetchContent, what Troupe has found is not visible in the caller's folder.
    find_package(Protobuf REQUIRED QUIET)
    protobuf_generate_cpp(generated_sources generated_headers ${protos})
    set_source_files_properties(${generated_sources} PROPERTIES COMPILE_OPTIONS -w)
  endif()
  add_library(${name} MODULE ${sources} ${generated_sources})
  target_include_directories(${name} SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
  target_link_libraries(${name} PRIVATE troupe::troupe)
  troupe_require_symbols(${name})
endfunction()

# Better a link error now than a failure to load on some node. A sanitizer's are in the program.
function(troupe_require_symbols name)
  if(NOT TROUPE_SANITIZE)
    target_link_options(${name} PRIVATE LINKER:--no-undefined)
  endif()
endfunction()
