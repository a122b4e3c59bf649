# One target for each folder. tools/checks/layers.py says which folders each may include.

set(common_headers <caf/all.hpp> <filesystem> <fmt/format.h> <messages/wire.pb.h> <nlohmann/json.hpp>
                   <spdlog/spdlog.h>)
# A precompiled header serves only code with the same optimisation.
troupe_precompile(troupe_precompiled ${common_headers})
troupe_precompile(troupe_precompiled_lightly ${common_headers})
target_compile_options(troupe_precompiled_lightly PRIVATE ${TROUPE_LIGHT_OPTIMISATION})

troupe_library(troupe_base base HOT
  ALONE base/hash.cpp
  USES troupe_messages fmt::fmt spdlog::spdlog tl::expected nlohmann_json::nlohmann_json
       Boost::headers CAF::CAF OpenSSL::Crypto Random123::Random123 Threads::Threads xxHash::xxHash
       yaml::yaml)
target_include_directories(troupe_base PUBLIC ${PROJECT_SOURCE_DIR} sdk)
target_compile_definitions(troupe_base PUBLIC TROUPE_OWN_SOURCE)

troupe_library(troupe_net net USES troupe_base OpenSSL::SSL)
troupe_library(troupe_runtime runtime HOT USES troupe_net)
troupe_library(troupe_experiment experiment COLD USES troupe_base)

troupe_library(troupe_process process process/python COLD
  ALONE process/crash_handler.cpp
  USES troupe_experiment troupe_runtime ${BACKTRACE_LIBRARY} ${CMAKE_DL_LIBS})
set_source_files_properties(process/crash_handler.cpp PROPERTIES COMPILE_DEFINITIONS
  TROUPE_BACKTRACE_HEADER="${BACKTRACE_HEADER}")
troupe_embed_files(troupe_process python_files ${PROJECT_SOURCE_DIR}/apps/python/troupe/*.py
                   ${PROJECT_SOURCE_DIR}/apps/python/troupe/util/*.py
                   ${PROJECT_SOURCE_DIR}/apps/python/troupe/_startup/*.py)

troupe_library(troupe_store store store/files USES troupe_objects SQLiteCpp)
troupe_library(troupe_scheduler scheduler scheduler/autoscaler USES troupe_process)
troupe_library(troupe_job job job/policies USES troupe_process troupe_store)
troupe_library(troupe_client client HOT USES troupe_store)
troupe_library(troupe_directory directory USES troupe_base)
troupe_library(troupe_objects objects COLD USES troupe_process)
troupe_library(troupe_host host USES troupe_directory troupe_objects)
troupe_library(troupe_tasks tasks USES troupe_host)

add_executable(make_noise_table worker/kernels/table/make_noise_table.cpp)
target_link_libraries(make_noise_table PRIVATE troupe_base)
set(noise_table ${CMAKE_CURRENT_BINARY_DIR}/noise-table-1.bin)
add_custom_command(OUTPUT ${noise_table} COMMAND make_noise_table ${noise_table}
                   DEPENDS make_noise_table COMMENT "Generating the noise table")

troupe_library(troupe_kernels worker/kernels HOT
  ALONE worker/kernels/cartpole.cpp worker/kernels/kernels.cpp worker/kernels/noise.cpp
  USES troupe_base)
target_link_libraries(troupe_kernels PRIVATE hwy::hwy)
troupe_embed(worker/kernels/noise.cpp ${noise_table})

troupe_library(troupe_worker worker worker/objectives HOT USES troupe_host troupe_kernels)

troupe_library(troupe_trainer trainer trainer/optimizers trainer/schedules trainer/strategies HOT
  ALONE trainer/strategies/linear_algebra.cpp
  USES troupe_client troupe_host troupe_kernels)
target_link_libraries(troupe_trainer PRIVATE Eigen3::Eigen)

troupe_library(troupe_searchers tuner/searchers HOT
  ALONE tuner/searchers/gaussian_process.cpp tuner/searchers/tpe.cpp
  USES troupe_base)
target_link_libraries(troupe_searchers PRIVATE Eigen3::Eigen)
troupe_vectorise(tuner/searchers/tpe.cpp)
troupe_library(troupe_tuner tuner tuner/metrics tuner/parallel
  USES troupe_searchers troupe_store re2::re2)

troupe_library(troupe_node node node/checkpoints USES troupe_client troupe_objects troupe_tuner)

troupe_library(troupe_submission experiment/submission COLD
  USES troupe_job troupe_node troupe_scheduler troupe_trainer)
troupe_library(troupe_service service COLD USES troupe_trainer troupe_worker)
troupe_library(troupe_coordinator coordinator COLD USES troupe_service troupe_submission)
