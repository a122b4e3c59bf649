# troupe_library(NAME [SOURCES ...] [ACTOR_SOURCES ...] [USES ...])
#
# ACTOR_SOURCES include CAF, and share one precompiled header. SOURCES are plain classes, which
# compile quickly without it.
function(troupe_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;ACTOR_SOURCES;USES")
  add_library(${name} STATIC ${arg_SOURCES} ${arg_ACTOR_SOURCES})
  target_link_libraries(${name} PUBLIC ${arg_USES})
  if(TROUPE_SANITIZE)
    set(flags -fsanitize=fuzzer-no-link)
    set_source_files_properties(runtime/links/link.cpp runtime/wire_types.cpp
                                PROPERTIES COMPILE_FLAGS ${flags} SKIP_PRECOMPILE_HEADERS ON)
    if(name IN_LIST TROUPE_OPTIMISED)
      string(APPEND flags " -O1")
    endif()
    set_source_files_properties(${arg_SOURCES} PROPERTIES COMPILE_FLAGS ${flags})
  endif()
  if(arg_ACTOR_SOURCES)
    target_precompile_headers(${name} REUSE_FROM troupe_precompiled)
    set_source_files_properties(${arg_SOURCES} PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
  endif()
endfunction()

# Lets `source` embed `file`, and others of its folder, with TROUPE_EMBED(name, "FILE NAME").
function(troupe_embed source file)
  get_filename_component(folder ${file} DIRECTORY)
  file(RELATIVE_PATH folder ${PROJECT_BINARY_DIR} ${folder})
  set_source_files_properties(${source} PROPERTIES OBJECT_DEPENDS "${file};${ARGN}"
                                                   COMPILE_OPTIONS -Wa,-I${folder})
endfunction()

# At -O2, GCC 12 leaves loops of unknown length alone. These flags change no result.
function(troupe_vectorise source)
  set_source_files_properties(${source} PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")
endfunction()
