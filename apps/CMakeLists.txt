troupe_library(troupe_commands
  SOURCES node/cluster_commands.cpp node/command_line.cpp node/console.cpp node/endpoint.cpp
          node/process.cpp node/progress_display.cpp node/run_command.cpp node/run_report.cpp
  USES troupe_coordinator CLI11::CLI11)

add_executable(troupe node/main.cpp)
target_link_libraries(troupe PRIVATE troupe_commands)
set_target_properties(troupe PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

install(TARGETS troupe)
install(DIRECTORY examples DESTINATION ${CMAKE_INSTALL_DATADIR}/troupe
        PATTERN __pycache__ EXCLUDE PATTERN troupe-runs EXCLUDE)
