tpool_add_module(gated_init gated_init.c)
tpool_add_suite(test_restart)
tpool_add_scripts()
tpool_mark_long(10 test_holders)

# A test that needs a right which this user lacks says so, and exits 77.
get_property(tests DIRECTORY PROPERTY TESTS)
set_tests_properties(${tests} PROPERTIES SKIP_RETURN_CODE 77)
