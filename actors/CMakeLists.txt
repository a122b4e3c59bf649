# One target for each folder; its USES are the only folders that it may include.

troupe_library(troupe_base
  SOURCES base/cancellation.cpp base/command.cpp base/csv.cpp base/error.cpp base/files.cpp base/hash.cpp
          base/machine.cpp base/normalizer.cpp base/npy.cpp base/policy_file.cpp base/registry.cpp
          base/resources.cpp base/scalar_rows.cpp base/schedule.cpp base/schema_reader.cpp base/settings.cpp
          base/hjson.cpp base/shell_syntax.cpp
          base/sweep.cpp base/text.cpp base/yaml.cpp base/yaml_writer.cpp
  USES troupe_messages fmt::fmt spdlog::spdlog tl::expected nlohmann_json::nlohmann_json
       OpenSSL::Crypto Random123::Random123 Threads::Threads xxHash::xxHash yaml::yaml)
target_include_directories(troupe_base PUBLIC ${PROJECT_SOURCE_DIR} sdk)
target_compile_definitions(troupe_base PUBLIC TROUPE_OWN_SOURCE)

# Only libraries' headers, so that editing Troupe never rebuilds it.
file(CONFIGURE OUTPUT precompiled.cpp CONTENT "")
add_library(troupe_precompiled OBJECT ${CMAKE_CURRENT_BINARY_DIR}/precompiled.cpp)
target_link_libraries(troupe_precompiled PRIVATE spdlog::spdlog)
target_precompile_headers(troupe_precompiled PRIVATE
  <caf/all.hpp> <filesystem> <google/protobuf/generated_message_bases.h>
  <google/protobuf/map_field_inl.h> <google/protobuf/message.h> <spdlog/spdlog.h> <tl/expected.hpp>)

troupe_library(troupe_runtime
  SOURCES runtime/bundle.cpp runtime/files/tf_record.cpp
          runtime/files/chunk_store.cpp runtime/files/folder.cpp runtime/files/remote_folder.cpp
          runtime/files/file_versions.cpp runtime/files/publication.cpp
          runtime/files/snapshot.cpp runtime/links/address.cpp runtime/links/channel.cpp
          runtime/links/cluster_key.cpp runtime/links/handshake.cpp runtime/links/listener.cpp
          runtime/links/sockets.cpp runtime/plugins.cpp runtime/process/exec.cpp
          runtime/process/exit_status.cpp runtime/process/helper.cpp runtime/process/keeper.cpp
          runtime/process/launcher.cpp runtime/process/memory_guard.cpp
          runtime/process/process_tree.cpp runtime/process/program.cpp runtime/process/workplace.cpp
          runtime/python/interpreter.cpp
  ACTOR_SOURCES runtime/actor.cpp runtime/actor_host.cpp runtime/caf.cpp runtime/executor.cpp
                runtime/links/link.cpp runtime/links/socket_link.cpp runtime/node.cpp
                runtime/spawner.cpp runtime/wire_types.cpp
  USES troupe_base CAF::CAF OpenSSL::SSL ${CMAKE_DL_LIBS})
target_link_libraries(troupe_runtime PRIVATE Boost::headers)
troupe_embed(runtime/python/interpreter.cpp
             ${CMAKE_CURRENT_SOURCE_DIR}/runtime/python/troupe_host.py)

add_executable(make_noise_table worker/kernels/make_noise_table.cpp)
target_link_libraries(make_noise_table PRIVATE troupe_base)
set(noise_table ${CMAKE_CURRENT_BINARY_DIR}/noise-table-1.bin)
add_custom_command(OUTPUT ${noise_table} COMMAND make_noise_table ${noise_table}
                   DEPENDS make_noise_table COMMENT "Generating the noise table")

troupe_library(troupe_kernels
  SOURCES worker/kernels/cartpole.cpp worker/kernels/kernels.cpp worker/kernels/model.cpp
          worker/kernels/noise.cpp worker/kernels/population.cpp worker/kernels/sharing.cpp
  USES troupe_base)
target_link_libraries(troupe_kernels PRIVATE hwy::hwy)
troupe_embed(worker/kernels/noise.cpp ${noise_table})

troupe_library(troupe_inlining
  SOURCES worker/inlining/channel.cpp worker/inlining/compiler.cpp worker/inlining/elf.cpp
          worker/inlining/extraction.cpp worker/inlining/modules.cpp worker/inlining/policy.cpp
  USES troupe_kernels troupe_runtime)

troupe_library(troupe_worker
  SOURCES worker/evaluator.cpp worker/node/checkpoint_mirror.cpp worker/node/devices.cpp
          worker/node/frameworks.cpp worker/node/last_words.cpp worker/node/memory_checkpoints.cpp
          worker/node/python_package.cpp worker/node/rank.cpp worker/node/rank_channel.cpp
          worker/node/rank_command.cpp worker/node/rank_console.cpp worker/node/site.cpp
          worker/node/file_edits.cpp worker/node/metric_reader.cpp worker/node/spool.cpp
          worker/node/checkpoint_folder.cpp worker/node/checkpoint_watcher.cpp
          worker/node/folder_events.cpp worker/node/private_folders.cpp worker/node/save_names.cpp
          worker/node/save_tracker.cpp
          worker/node/task_logs.cpp worker/node/task_work.cpp worker/node/workshop.cpp
          worker/node/log_clock.cpp worker/node/log_parser.cpp worker/node/metric_file.cpp
          worker/node/metric_formats.cpp worker/node/name_hints.cpp worker/node/printed_number.cpp
          worker/node/rank_metrics.cpp worker/node/reading_builder.cpp
          worker/node/shared_folder_watch.cpp
          worker/objectives/cartpole.cpp worker/objectives/command.cpp
          worker/objectives/items.cpp worker/objectives/llvm_inlining.cpp
          worker/objectives/python.cpp worker/objectives/test_functions.cpp
  ACTOR_SOURCES worker/agent.cpp worker/node/runner.cpp worker/worker.cpp
  USES troupe_inlining troupe_kernels troupe_runtime re2::re2)
troupe_embed(worker/objectives/python.cpp
             ${CMAKE_CURRENT_SOURCE_DIR}/worker/objectives/python_objective.py)
file(GLOB python_package ${PROJECT_SOURCE_DIR}/apps/python/troupe/*.py)
troupe_embed(worker/node/python_package.cpp ${python_package})

troupe_library(troupe_store
  SOURCES store/admission.cpp store/catalog.cpp store/checkpoints.cpp
          store/kept_split.cpp store/database.cpp
          store/depot_files.cpp store/disk_store.cpp store/input_changes.cpp
          store/job_resumption.cpp store/metric_files.cpp
          store/run_folders.cpp
  ACTOR_SOURCES store/depot.cpp store/store.cpp
  USES troupe_runtime SQLite::SQLite3)

troupe_library(troupe_scheduler
  SOURCES scheduler/capacity.cpp scheduler/fitting.cpp scheduler/placement.cpp
  ACTOR_SOURCES scheduler/scheduler.cpp
  USES troupe_runtime)

troupe_library(troupe_job
  SOURCES job/attempt.cpp job/diagnosis.cpp job/job_board.cpp job/job_context.cpp job/job_plan.cpp
          job/job_results.cpp job/job_run.cpp job/job_starts.cpp job/membership.cpp
          job/job_search.cpp job/node_check.cpp job/scoring.cpp
  ACTOR_SOURCES job/foreman.cpp
  USES troupe_runtime)

troupe_library(troupe_tuner
  SOURCES tuner/constraint.cpp tuner/curve_judge.cpp tuner/early_stop.cpp
          tuner/parallel/candidates.cpp
          tuner/parallel/history.cpp tuner/parallel/hybrid_proposer.cpp tuner/parallel/layout.cpp
          tuner/parallel/memory_estimate.cpp tuner/parallel/run_cmd.cpp tuner/proposer.cpp
          tuner/ranking.cpp tuner/searchers/gaussian_process.cpp tuner/searchers/gp_searcher.cpp
          tuner/searchers/sobol.cpp tuner/searchers/tpe.cpp tuner/space.cpp tuner/study.cpp
  ACTOR_SOURCES tuner/tuner.cpp
  USES troupe_runtime)
troupe_vectorise(tuner/searchers/tpe.cpp)
target_link_libraries(troupe_tuner PRIVATE Boost::headers Eigen3::Eigen re2::re2)

troupe_library(troupe_pool
  SOURCES pool/dispatcher.cpp pool/mapping.cpp pool/pool_managers.cpp pool/remote_actors.cpp
          pool/fleet/fleet.cpp pool/fleet/kubernetes.cpp pool/fleet/manifests.cpp
          pool/fleet/provider.cpp pool/fleet/slurm.cpp pool/fleet/ssh.cpp pool/fleet/tethers.cpp
          pool/worker_leases.cpp
  ACTOR_SOURCES pool/driver.cpp pool/manager.cpp pool/pool.cpp pool/pool_client.cpp
                pool/fleet/quartermaster.cpp
  USES troupe_runtime)

troupe_library(troupe_trainer
  SOURCES trainer/corpus.cpp trainer/course.cpp trainer/failure_log.cpp trainer/learner.cpp
          trainer/optimizers/optimizers.cpp trainer/publisher.cpp trainer/rewards.cpp
          trainer/round.cpp trainer/schedules/actor.cpp trainer/schedules/deepspeed.cpp
          trainer/schedules/python.cpp trainer/schedules/pytorch.cpp
          trainer/schedules/pytorch_cycles.cpp trainer/standings.cpp
          trainer/strategies/cma_es.cpp trainer/strategies/gradient.cpp
          trainer/strategies/linear_algebra.cpp trainer/strategies/snes.cpp
          trainer/strategies/trust_region.cpp
  ACTOR_SOURCES trainer/trainer.cpp
  USES troupe_kernels troupe_pool)
target_link_libraries(troupe_trainer PRIVATE Eigen3::Eigen)
troupe_embed(trainer/schedules/python.cpp
             ${CMAKE_CURRENT_SOURCE_DIR}/trainer/schedules/python_schedule.py)

troupe_library(troupe_coordinator
  SOURCES coordinator/archive.cpp coordinator/builtins.cpp coordinator/inputs.cpp
          coordinator/job_setup.cpp coordinator/metric_setup.cpp coordinator/named_files.cpp
          coordinator/edit_watch.cpp coordinator/python_source.cpp coordinator/shell_script.cpp
          coordinator/search_setup.cpp coordinator/source_files.cpp coordinator/submission.cpp
          coordinator/training_setup.cpp
  ACTOR_SOURCES coordinator/active_run.cpp
                coordinator/client.cpp coordinator/coordinator.cpp coordinator/host.cpp
                coordinator/intake.cpp coordinator/stored_runs.cpp coordinator/supervisor.cpp
  USES troupe_job troupe_pool troupe_scheduler troupe_store troupe_trainer troupe_tuner
       troupe_worker)
