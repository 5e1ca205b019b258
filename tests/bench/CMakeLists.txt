# The programs that scripts/bench runs. Each prints one JSON object.
add_executable(bench_pool pool.c throughput.c latency.c ../support/handlers.c)
target_include_directories(bench_pool PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(bench_pool PRIVATE tpool)
