# Most of a compiler's time goes into the headers and templates that all sources share. So sources are
# compiled a few at a time, as one unit, on top of a precompiled header. An edit recompiles one unit.
set(TROUPE_SOURCES_PER_UNIT 14)

# Code that decides and waits, rather than computes, gains nothing from -O2, and compiles faster with this.
set(TROUPE_LIGHT_OPTIMISATION $<$<AND:$<CONFIG:Release>,$<NOT:$<BOOL:${TROUPE_SANITIZE}>>>:-O1>)
set(TROUPE_LEAST_OPTIMISATION $<$<AND:$<CONFIG:Release>,$<NOT:$<BOOL:${TROUPE_SANITIZE}>>>:-Og>)

# troupe_precompile(NAME HEADER...) makes a target that holds these headers, precompiled.
function(troupe_precompile name)
  file(CONFIGURE OUTPUT ${name}.cpp CONTENT "")
  add_library(${name} OBJECT ${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp)
  target_link_libraries(${name} PRIVATE troupe_messages spdlog::spdlog)
  target_precompile_headers(${name} PRIVATE ${ARGN})
endfunction()

# Writes the files that include the sources, and lists them in `result`. CMake's own UNITY_BUILD would
# write absolute paths, with which ccache cannot serve a checkout in another folder.
function(troupe_write_units result name)
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  list(TRANSFORM ARGN REPLACE ".+" "#include \"${folder}/\\0\"  // NOLINT\n" OUTPUT_VARIABLE lines)
  list(LENGTH lines count)
  math(EXPR last "${count} - 1")
  # The fewest units that will do, all of about one size.
  math(EXPR size "${last} / (${last} / ${TROUPE_SOURCES_PER_UNIT} + 1) + 1")
  foreach(first RANGE 0 ${last} ${size})
    list(SUBLIST lines ${first} ${size} batch)
    string(CONCAT text ${batch})
    file(CONFIGURE OUTPUT units/${name}_${first}.cpp CONTENT "${text}")
    list(APPEND files ${CMAKE_CURRENT_BINARY_DIR}/units/${name}_${first}.cpp)
  endforeach()
  set(${result} ${files} PARENT_SCOPE)
endfunction()

# troupe_library(NAME FOLDER... [HOT | COLD] [ALONE FILE...] [USES TARGET...])
#
# Builds the sources that lie directly in those folders, fully optimised if they are HOT, and barely if
# they are COLD, as is code that runs once for each command or run. ALONE names those that cannot share a
# unit or a precompiled header, because they have flags or macros of their own, or embed a file.
function(troupe_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "HOT;COLD" "" "ALONE;USES")
  # A folder's time changes when a source is added or removed.
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${arg_UNPARSED_ARGUMENTS})
  list(TRANSFORM arg_UNPARSED_ARGUMENTS APPEND /*.cpp OUTPUT_VARIABLE patterns)
  file(GLOB sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${patterns})
  list(REMOVE_ITEM sources ${arg_ALONE})
  troupe_write_units(units ${name} ${sources})
  add_library(${name} STATIC ${units} ${arg_ALONE})
  target_link_libraries(${name} PUBLIC ${arg_USES})
  if(TROUPE_SANITIZE)
    target_compile_options(${name} PRIVATE -fsanitize=fuzzer-no-link)
    if(name IN_LIST TROUPE_OPTIMISED)
      target_compile_options(${name} PRIVATE -O1)
    endif()
  elseif(arg_HOT)
    target_precompile_headers(${name} REUSE_FROM troupe_precompiled)
  else()
    target_compile_options(${name} PRIVATE ${TROUPE_LIGHT_OPTIMISATION}
                           $<$<BOOL:${arg_COLD}>:${TROUPE_LEAST_OPTIMISATION}>)
    target_precompile_headers(${name} REUSE_FROM troupe_precompiled_lightly)
  endif()
  set_source_files_properties(${arg_ALONE} PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
endfunction()

# Lets `source` embed `file` with TROUPE_EMBED(name, "FILE NAME").
function(troupe_embed source file)
  get_filename_component(folder ${file} DIRECTORY)
  set_source_files_properties(${source} PROPERTIES OBJECT_DEPENDS ${file}
                                                   COMPILE_OPTIONS -Wa,-I${folder})
endfunction()

# troupe_embed_files(TARGET FUNCTION PATTERN...) links the files that match into the target, and
# defines troupe::FUNCTION(), which returns their contents by their names. A file below the first
# pattern's folder is named by its path from there.
function(troupe_embed_files target function)
  file(GLOB files ${ARGN})
  get_filename_component(top ${ARGV2} DIRECTORY)
  get_filename_component(top ${top} ABSOLUTE)
  foreach(file IN LISTS files)
    file(RELATIVE_PATH name ${top} ${file})
    if(name MATCHES "^\\.\\./")
      get_filename_component(name ${file} NAME)
    endif()
    get_filename_component(folder ${file} DIRECTORY)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${folder})
    string(MAKE_C_IDENTIFIER ${function}_${name} symbol)
    string(APPEND embeds "TROUPE_EMBED(${symbol}, \"${file}\");\n")
    string(APPEND entries "{\"${name}\", {${symbol}, ${symbol}_end}},\n")
  endforeach()
  set(source ${CMAKE_CURRENT_BINARY_DIR}/${function}.cpp)
  configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/embedded_files.cpp.in ${source})
  set_source_files_properties(${source} PROPERTIES OBJECT_DEPENDS "${files}")
  # Without ccache, which does not see that the assembler reads the files, and would serve old ones.
  add_library(${function} OBJECT ${source})
  set_target_properties(${function} PROPERTIES CXX_COMPILER_LAUNCHER "")
  target_include_directories(${function} PRIVATE ${PROJECT_SOURCE_DIR})
  target_sources(${target} PRIVATE $<TARGET_OBJECTS:${function}>)
endfunction()

# At -O2, GCC 12 leaves loops of unknown length alone. These flags change no result.
function(troupe_vectorise source)
  set_source_files_properties(${source} PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")
endfunction()
