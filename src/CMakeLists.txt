file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS *.c)

# The library's objects. The tests make a second set, with fault points.
function(tpool_add_core target)
  get_directory_property(sources DIRECTORY ${tpool_SOURCE_DIR}/src DEFINITION library_sources)
  add_library(${target} OBJECT ${sources})
  target_include_directories(${target} PUBLIC ${tpool_SOURCE_DIR}/include ${tpool_SOURCE_DIR}/src)
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden)
  target_compile_options(${target} PRIVATE -fno-semantic-interposition)
endfunction()

tpool_add_core(tpool_core)

add_library(tpool SHARED $<TARGET_OBJECTS:tpool_core>)
add_library(tpool_static STATIC $<TARGET_OBJECTS:tpool_core>)
add_library(tpool::tpool ALIAS tpool)
add_library(tpool::static ALIAS tpool_static)
set_target_properties(tpool PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
                      LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/tpool.map)
set_target_properties(tpool_static PROPERTIES OUTPUT_NAME tpool EXPORT_NAME static
                      ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
# nodelete: a thread's last error is freed by a key that outlives any dlclose.
# now: or every new worker would look up the same symbols again.
target_link_options(tpool PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/tpool.map
                    LINKER:-z,nodelete LINKER:-z,now)
foreach(library tpool tpool_static)
  target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                             $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
endforeach()

if(NOT TPOOL_INSTALL)
  return()
endif()

include(CMakePackageConfigHelpers)
write_basic_package_version_file(tpoolConfigVersion.cmake COMPATIBILITY SameMajorVersion)
# Relative to the file itself, so that `cmake --install --prefix` and a moved tree both work.
file(RELATIVE_PATH pc_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(tpool.pc.in tpool.pc @ONLY)

install(TARGETS tpool tpool_static EXPORT tpool)
install(FILES ${PROJECT_SOURCE_DIR}/include/tpool.h TYPE INCLUDE)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/tpool.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
install(EXPORT tpool NAMESPACE tpool:: FILE tpoolConfig.cmake DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/tpool)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/tpoolConfigVersion.cmake DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/tpool)
