pkg_check_modules(ncurses REQUIRED IMPORTED_TARGET ncursesw)

# A program of its own, so that no other command pays for loading ncurses.
add_executable(tpool-top main.c canvas.c screen.c view.c)
tpool_ctl_may_include(tpool-top top store jobs runner cli)
target_link_libraries(tpool-top PRIVATE ctl_store tpool_core PkgConfig::ncurses)
set_target_properties(tpool-top PROPERTIES
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin/${TPOOL_BIN_TO_HELPERS})
install(TARGETS tpool-top DESTINATION ${CMAKE_INSTALL_LIBEXECDIR}/tpool)
