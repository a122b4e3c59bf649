find_package(doctest REQUIRED)
troupe_import(RapidCheck::RapidCheck rapidcheck.h rapidcheck)

troupe_library(troupe_test_cases
  SOURCES base/formats_test.cpp coordinator/submission_test.cpp pool/restart_budget_test.cpp
          runtime/program_test.cpp scheduler/placement_test.cpp store/disk_store_test.cpp
          trainer/dispatcher_test.cpp trainer/gradient_test.cpp worker/evaluator_test.cpp
          worker/kernels_test.cpp
  ACTOR_SOURCES simulation/cluster.cpp simulation/training_test.cpp simulation/world.cpp
  USES troupe_coordinator doctest::doctest hwy::hwy RapidCheck::RapidCheck)

add_executable(troupe_tests main.cpp)
target_compile_definitions(troupe_tests PRIVATE TESTS_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")
# Nothing refers to a test case, so the linker would leave them all out.
target_link_libraries(troupe_tests PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,troupe_test_cases>)
set_target_properties(troupe_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
