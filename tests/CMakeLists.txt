find_package(PkgConfig REQUIRED)
pkg_check_modules(check REQUIRED IMPORTED_TARGET check)

# The test <folder>/<name>, which runs a command. It is quick unless tpool_mark_long() names it.
function(tpool_add_test name)
  get_filename_component(folder ${CMAKE_CURRENT_SOURCE_DIR} NAME)
  add_test(NAME ${folder}/${name} COMMAND ${ARGN})
  # A sanitizer's handlers stay in charge in workers, and would turn the tests' crashes into exits.
  # A large quarantine makes each fork slow.
  set(environment TPOOL_BUILD=${PROJECT_BINARY_DIR}
      ASAN_OPTIONS=handle_segv=0:handle_sigbus=0:handle_sigfpe=0:quarantine_size_mb=16)
  set_tests_properties(${folder}/${name} PROPERTIES TIMEOUT 600 ENVIRONMENT "${environment}")
endfunction()

# Roughly how many seconds each of these tests takes. ctest starts the slowest first, so that none ends up alone.
function(tpool_set_cost seconds)
  get_filename_component(folder ${CMAKE_CURRENT_SOURCE_DIR} NAME)
  list(TRANSFORM ARGN PREPEND ${folder}/ OUTPUT_VARIABLE tests)
  set_tests_properties(${tests} PROPERTIES COST ${seconds})
endfunction()

# Leaves these tests to `scripts/test --all`, and sets their cost.
function(tpool_mark_long seconds)
  get_filename_component(folder ${CMAKE_CURRENT_SOURCE_DIR} NAME)
  list(TRANSFORM ARGN PREPEND ${folder}/ OUTPUT_VARIABLE tests)
  set_tests_properties(${tests} PROPERTIES COST ${seconds} LABELS long TIMEOUT 1800)
endfunction()

# A libcheck suite, built from <name>.c and any further sources.
function(tpool_add_suite name)
  get_filename_component(folder ${CMAKE_CURRENT_SOURCE_DIR} NAME)
  add_executable(${folder}_${name} ${name}.c ${ARGN})
  target_link_libraries(${folder}_${name} PRIVATE test_support tpool_static)
  tpool_add_test(${name} ${folder}_${name})
endfunction()

# Each test_*.sh in the folder; see support/lib.sh.
function(tpool_add_scripts)
  file(GLOB scripts CONFIGURE_DEPENDS test_*.sh)
  foreach(script ${scripts})
    get_filename_component(name ${script} NAME_WE)
    tpool_add_test(${name} bash ${script})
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

if(TPOOL_SANITIZE)
  foreach(program tpctl tpool-jobs tpctl_faulty tpool-jobs_faulty tpool-top tpool-lines tpool-bridge)
    if(TARGET ${program})
      target_sources(${program} PRIVATE support/early_exit.c)
      target_link_options(${program} PRIVATE LINKER:--wrap=exit)
    endif()
  endforeach()
  # LeakSanitizer has to find its hook, which the library's list of symbols would hide.
  file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/hook.map "SANITIZER { global: __lsan_is_turned_off; };\n")
  foreach(program tpctl tpctl_faulty)
    target_link_options(${program} PRIVATE LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/hook.map)
  endforeach()
endif()
