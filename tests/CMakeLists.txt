find_package(doctest REQUIRED)
troupe_import(RapidCheck::RapidCheck rapidcheck.h rapidcheck)

troupe_library(troupe_world simulation/world USES troupe_client troupe_host)
# The task table's names, such as `Record` and `Frame`, are kept apart from those of other parts.
troupe_library(troupe_task_storm simulation/python USES troupe_tasks)
troupe_library(troupe_fuzz_targets fuzz/targets
  ALONE fuzz/targets/tasks_target.cpp
  USES troupe_commands troupe_world)
if(TROUPE_SANITIZE)
  target_compile_definitions(troupe_world PRIVATE TROUPE_SANITIZE)
  file(CONFIGURE OUTPUT nothing.cpp CONTENT "")
  add_executable(troupe_fuzz ${CMAKE_CURRENT_BINARY_DIR}/nothing.cpp)
  target_link_libraries(troupe_fuzz PRIVATE troupe_fuzz_targets -fsanitize=fuzzer)
  set_target_properties(troupe_fuzz PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endif()

troupe_library(troupe_test_cases
  base client experiment fuzz inlining job node objects process scheduler service simulation store trainer tuner worker
  USES troupe_fuzz_targets troupe_task_storm doctest::doctest hwy::hwy RapidCheck::RapidCheck)

add_executable(troupe_tests main.cpp)
target_compile_definitions(troupe_tests PRIVATE TESTS_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")
# Nothing refers to a test case, so the linker would leave them all out.
target_link_libraries(troupe_tests PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,troupe_test_cases>)
set_target_properties(troupe_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

troupe_add_plugin(test_plugin system/plugins/test_plugin.cpp system/plugins/test_plugin.proto)
troupe_add_plugin(puppet_plugin system/plugins/puppet.cpp system/plugins/puppet_plays.cpp
                  system/plugins/puppet.proto)
troupe_add_program(local_session system/plugins/local_session.cpp system/plugins/puppet.proto)
troupe_add_plugin(queue_plugin system/plugins/queue_plugin.cpp)
add_executable(test_node system/plugins/test_node.cpp ${TROUPE_PROGRAM_SOURCES})
target_link_libraries(test_node PRIVATE troupe::troupe)

# The examples are projects of their own. They are built here too, so that the linters see them; their
# find_package then finds this empty file, as the target already exists.
file(CONFIGURE OUTPUT troupeConfig.cmake CONTENT "")
set(troupe_DIR ${CMAKE_CURRENT_BINARY_DIR})
foreach(example actor_learner all_reduce named_service objective parameter_server pool_manager schedule
                word_count)
  add_subdirectory(${PROJECT_SOURCE_DIR}/apps/examples/${example} examples/${example})
endforeach()

add_library(nvml_stand_in SHARED system/plugins/nvml_stand_in.cpp)
set_target_properties(nvml_stand_in PROPERTIES OUTPUT_NAME nvidia-ml SOVERSION 1
                                               LIBRARY_OUTPUT_DIRECTORY nvml)
# The real one was built against a glibc that still had these as libraries of their own.
target_link_libraries(nvml_stand_in PRIVATE -Wl,--no-as-needed -l:libdl.so.2 -l:libpthread.so.0
                                            -l:librt.so.1 -l:libutil.so.1)
# The real one is not instrumented either, and its handles have no type that a caller could name.
target_compile_options(nvml_stand_in PRIVATE -fno-sanitize=all)
