# These two include the released header by its path, so they never see today's.
tpool_add_module(released_module released_module.c)
add_executable(released_client released_client.c released_module.c)
target_link_libraries(released_client PRIVATE tpool)

tpool_add_suite(test_sizes)
tpool_add_scripts()
