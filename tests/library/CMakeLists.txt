add_library(test_activity STATIC activity.c)
target_link_libraries(test_activity PUBLIC test_support tpool_static)

file(GLOB suites CONFIGURE_DEPENDS test_*.c)
foreach(suite ${suites})
  get_filename_component(name ${suite} NAME_WE)
  tpool_add_suite(${name})
endforeach()
