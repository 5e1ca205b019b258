tpool_add_module(trace_module module.c task.c)
# A submitter that has the static library can load only a module that brings the shared one.
target_link_libraries(trace_module PRIVATE tpool)

add_executable(trace_job job.c task.c)

add_executable(replay replay.c trace.c by_library.c by_tpctl.c)
target_link_libraries(replay PRIVATE test_activity test_support tpool_static PkgConfig::jansson)
add_dependencies(replay trace_module trace_job)

foreach(way library tpctl)
  foreach(trace rules random)
    add_test(NAME traces/${trace}_by_${way} COMMAND replay ${way} ${CMAKE_CURRENT_SOURCE_DIR}/${trace}.trace)
    set_tests_properties(traces/${trace}_by_${way} PROPERTIES TIMEOUT 3600)
  endforeach()
endforeach()
# It runs tpctl thousands of times, each with a leak check at exit, and meets no command that the rules do not.
set_tests_properties(traces/random_by_tpctl PROPERTIES ENVIRONMENT ASAN_OPTIONS=detect_leaks=0)
