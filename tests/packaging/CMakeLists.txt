# These build as a user would, so a sanitized build has nothing to add.
if(NOT TPOOL_SANITIZE)
  tpool_add_scripts()
  tpool_mark_long(60 test_install)
  # It is short, but needs clang.
  tpool_mark_long(5 test_abi)
endif()

add_custom_target(abi-baseline DEPENDS tpool VERBATIM COMMENT "Rewriting tests/packaging/abi.txt"
                  COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/describe_abi.sh ${PROJECT_SOURCE_DIR}/include/tpool.h
                          $<TARGET_FILE:tpool> > ${CMAKE_CURRENT_SOURCE_DIR}/abi.txt)

# Only so that they are linted. The tests build them for themselves.
add_library(packaging_user OBJECT user/client.c user/shout.c)
target_link_libraries(packaging_user PRIVATE tpool::tpool)
