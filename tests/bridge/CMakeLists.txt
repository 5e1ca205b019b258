add_executable(bridge_load load.c)
pkg_check_modules(hiredis REQUIRED IMPORTED_TARGET hiredis)
target_link_libraries(bridge_load PRIVATE PkgConfig::hiredis)
target_include_directories(bridge_load PRIVATE ${PROJECT_SOURCE_DIR}/src)

tpool_add_module(bridge_handlers handlers.c)
tpool_add_scripts()
tpool_set_cost(20 test_call test_leases test_outages test_serve)
