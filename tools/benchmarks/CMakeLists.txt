troupe_add_plugin(actor_bench actor_bench.cpp object_bench.cpp actor_bench.proto)

add_executable(bare_stream bare_stream.cpp)
target_link_libraries(bare_stream PRIVATE troupe_net)

add_executable(bare_loop bare_loop.cpp)
target_link_libraries(bare_loop PRIVATE troupe_trainer)
troupe_vectorise(bare_loop.cpp)

add_executable(recording_cost recording_cost.cpp)
target_link_libraries(recording_cost PRIVATE troupe_tasks)
