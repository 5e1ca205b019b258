pkg_check_modules(libdw REQUIRED IMPORTED_TARGET libdw)

# A program of its own, so that no command pays for loading libdw.
add_executable(tpool-lines main.c)
tpool_ctl_may_include(tpool-lines cli)
target_link_libraries(tpool-lines PRIVATE ctl_cli tpool_core PkgConfig::libdw)
set_target_properties(tpool-lines PROPERTIES
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin/${TPOOL_BIN_TO_HELPERS})
install(TARGETS tpool-lines DESTINATION ${CMAKE_INSTALL_LIBEXECDIR}/tpool)
