add_library(test_activity STATIC activity.c)
target_link_libraries(test_activity PUBLIC test_support tpool_static)

add_library(library_fixtures STATIC fixtures.c)
target_link_libraries(library_fixtures PUBLIC test_activity)

# For caller-runs: a submitter that has the static library can load only a module that brings the shared one.
tpool_add_module(linked_handlers ../support/handlers.c)
target_link_libraries(linked_handlers PRIVATE tpool)

file(GLOB suites CONFIGURE_DEPENDS test_*.c)
foreach(suite ${suites})
  get_filename_component(name ${suite} NAME_WE)
  tpool_add_suite(${name})
  target_link_libraries(library_${name} PRIVATE library_fixtures)
endforeach()

# Its faults are for the kernel to find. The program is a pool's, with the shared library.
tpool_add_module(faults faults.c)
target_compile_options(faults PRIVATE -O0 -fno-sanitize=all -fno-stack-protector)
add_executable(debuggee debuggee.c)
target_link_libraries(faults PRIVATE tpool)
target_link_libraries(debuggee PRIVATE tpool)
add_dependencies(library_test_reports faults debuggee)

set(examples ${PROJECT_SOURCE_DIR}/docs/examples)
tpool_add_module(example_primes ${examples}/primes.c)
add_executable(example_client ${examples}/client.c)
add_executable(example_own_pool ${examples}/own_pool.c)
foreach(example example_primes example_client example_own_pool)
  target_link_libraries(${example} PRIVATE tpool::tpool)
endforeach()

tpool_add_scripts()
set_tests_properties(library/test_debugging PROPERTIES SKIP_RETURN_CODE 77)
tpool_mark_long(15 test_debugging)
tpool_set_cost(15 test_costs test_payloads)
tpool_mark_long(15 test_races)
