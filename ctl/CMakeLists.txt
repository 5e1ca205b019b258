find_package(PkgConfig REQUIRED)
pkg_check_modules(jansson REQUIRED IMPORTED_TARGET GLOBAL jansson)
pkg_check_modules(sqlite REQUIRED IMPORTED_TARGET GLOBAL sqlite3>=3.35)

# tpctl finds its helpers relative to itself, and a build tree has the same shape as an install.
file(RELATIVE_PATH bin_to_helpers ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBEXECDIR}/tpool)
set(TPOOL_BIN_TO_HELPERS ${bin_to_helpers} CACHE INTERNAL "")

# Builds tpctl and tpool-jobs under `root`, on the given library objects. The tests make a second set.
function(tpool_add_tools suffix core root)
  set(ctl ${tpool_SOURCE_DIR}/ctl)
  file(GLOB common CONFIGURE_DEPENDS ${ctl}/common/*.c ${ctl}/jobs/*.c)
  file(GLOB commands CONFIGURE_DEPENDS ${ctl}/commands/*.c ${ctl}/map/*.c)
  file(GLOB records CONFIGURE_DEPENDS ${ctl}/keeper/*.c ${ctl}/records/*.c)

  add_library(ctl_common${suffix} STATIC ${common})
  target_include_directories(ctl_common${suffix} PUBLIC ${ctl})
  target_compile_definitions(ctl_common${suffix} PUBLIC TPOOL_VERSION="${tpool_VERSION}"
                             BIN_TO_HELPERS="${TPOOL_BIN_TO_HELPERS}")
  target_link_libraries(ctl_common${suffix} PUBLIC ${core} PkgConfig::jansson)

  # Workers are forks of tpctl, so it stands in for the shared library: a module needs none installed.
  add_executable(tpctl${suffix} ${commands} $<TARGET_OBJECTS:${core}>)
  # libresolv has base64. It is the archive, since loading another library would slow every submit.
  target_link_libraries(tpctl${suffix} PRIVATE ctl_common${suffix} -l:libresolv.a)
  target_link_options(tpctl${suffix} PRIVATE LINKER:--export-dynamic
                      LINKER:--version-script=${tpool_SOURCE_DIR}/src/tpool.map
                      LINKER:-soname,libtpool.so.${tpool_VERSION_MAJOR})
  set_target_properties(tpctl${suffix} PROPERTIES OUTPUT_NAME tpctl RUNTIME_OUTPUT_DIRECTORY ${root}/bin)

  # SQLite is in a program of its own, since loading it would double the cost of `tpctl submit`.
  add_executable(tpool-jobs${suffix} ${records})
  target_link_libraries(tpool-jobs${suffix} PRIVATE ctl_common${suffix} PkgConfig::sqlite)
  set_target_properties(tpool-jobs${suffix} PROPERTIES OUTPUT_NAME tpool-jobs
                        RUNTIME_OUTPUT_DIRECTORY ${root}/bin/${TPOOL_BIN_TO_HELPERS})
endfunction()

tpool_add_tools("" tpool_core ${PROJECT_BINARY_DIR})

# The programs that need a library of their own.
file(GLOB programs CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(list_file ${programs})
  get_filename_component(folder ${list_file} DIRECTORY)
  add_subdirectory(${folder})
endforeach()

install(TARGETS tpctl)
install(TARGETS tpool-jobs DESTINATION ${CMAKE_INSTALL_LIBEXECDIR}/tpool)
