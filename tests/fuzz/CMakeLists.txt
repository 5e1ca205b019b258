file(GLOB targets CONFIGURE_DEPENDS fuzz_*.c)

# The project's compiler checks them along with everything else.
add_library(fuzz_sources OBJECT ${targets})
target_link_libraries(fuzz_sources PRIVATE test_support PkgConfig::jansson)

# libFuzzer needs clang, so each test builds its own program. That one has the sanitizers anyway.
if(NOT TPOOL_SANITIZE)
  foreach(target ${targets})
    string(REGEX REPLACE ".*/fuzz_(.*)\\.c" "\\1" name ${target})
    tpool_add_test(${name} bash ${CMAKE_CURRENT_SOURCE_DIR}/run.sh ${name})
    tpool_mark_long(10 ${name})
  endforeach()
endif()
