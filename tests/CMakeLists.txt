find_package(PkgConfig REQUIRED)
pkg_check_modules(check REQUIRED IMPORTED_TARGET check)

# A libcheck suite, built from <name>.c and any further sources.
function(tpool_add_suite name)
  get_filename_component(folder ${CMAKE_CURRENT_SOURCE_DIR} NAME)
  add_executable(${folder}_${name} ${name}.c ${ARGN})
  target_link_libraries(${folder}_${name} PRIVATE test_support tpool_static)
  add_test(NAME ${folder}/${name} COMMAND ${folder}_${name})
  set_tests_properties(${folder}/${name} PROPERTIES TIMEOUT 600)
endfunction()

# Each test_*.sh in the folder; see support/lib.sh.
function(tpool_add_scripts)
  get_filename_component(folder ${CMAKE_CURRENT_SOURCE_DIR} NAME)
  file(GLOB scripts CONFIGURE_DEPENDS test_*.sh)
  foreach(script ${scripts})
    get_filename_component(name ${script} NAME_WE)
    add_test(NAME ${folder}/${name} COMMAND bash ${script})
    set_tests_properties(${folder}/${name} PROPERTIES TIMEOUT 600 ENVIRONMENT TPOOL_BUILD=${PROJECT_BINARY_DIR})
  endforeach()
endfunction()

# A module, at tests/modules/<name>.so in the build tree.
function(tpool_add_module name)
  add_library(${name} MODULE ${ARGN})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/include)
  set_target_properties(${name} PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/modules)
endfunction()

file(GLOB folders CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(list_file ${folders})
  get_filename_component(folder ${list_file} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
