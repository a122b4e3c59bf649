troupe_add_plugin(actor_bench actor_bench.cpp actor_bench.proto)
