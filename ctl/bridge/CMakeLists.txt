pkg_check_modules(hiredis REQUIRED IMPORTED_TARGET hiredis>=0.14)

# The script that runs inside Redis is compiled in, as the bytes of an array.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS streams.lua)
file(READ streams.lua script HEX)
string(REGEX REPLACE "(..)" "0x\\1," script ${script})
file(CONFIGURE OUTPUT streams.lua.inc CONTENT "${script}\n")

add_executable(tpool-bridge address.c call.c connection.c entries.c main.c serve.c streams.c)
target_include_directories(tpool-bridge PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
# It is a client like any other, so it sees neither private.h nor the control protocol.
tpool_may_include(tpool-bridge src/os src/bounds.h ctl/bridge ctl/cli)
target_link_libraries(tpool-bridge PRIVATE ctl_cli tpool_core PkgConfig::hiredis)
set_target_properties(tpool-bridge PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
install(TARGETS tpool-bridge)
