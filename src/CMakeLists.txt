# Lets a target include these folders and files of the project by name ("os/clock.h"), and no others. Each gets an
# include directory that holds nothing but a link to it, so an include across a boundary does not compile.
function(tpool_may_include target)
  target_include_directories(${target} PRIVATE ${tpool_SOURCE_DIR}/include)
  foreach(path ${ARGN})
    get_filename_component(name ${path} NAME)
    set(directory ${tpool_BINARY_DIR}/includes/${path})
    file(MAKE_DIRECTORY ${directory})
    file(CREATE_LINK ${tpool_SOURCE_DIR}/${path} ${directory}/${name} SYMBOLIC)
    target_include_directories(${target} PRIVATE ${directory})
  endforeach()
endfunction()

# One folder of the library, and the others that it may use.
function(tpool_add_layer core folder)
  file(GLOB sources CONFIGURE_DEPENDS ${tpool_SOURCE_DIR}/src/${folder}/*.c)
  add_library(${core}_${folder} OBJECT ${sources})
  list(TRANSFORM ARGN PREPEND src/)
  tpool_may_include(${core}_${folder} src/${folder} src/bounds.h ${ARGN})
  target_sources(${core} INTERFACE $<TARGET_OBJECTS:${core}_${folder}>)
  set_target_properties(${core}_${folder} PROPERTIES POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden)
  target_compile_options(${core}_${folder} PRIVATE -fno-semantic-interposition -fno-plt)
endfunction()

# The library's objects, for a target to link. The tests make a second set, with fault points.
function(tpool_add_core core)
  add_library(${core} INTERFACE)
  tpool_add_layer(${core} os)
  tpool_add_layer(${core} shm os)
  tpool_add_layer(${core} control os)
  tpool_add_layer(${core} handler os shm control private.h)
  tpool_add_layer(${core} client os shm control private.h handler)
  tpool_add_layer(${core} worker os shm control private.h handler)
  tpool_add_layer(${core} supervisor os shm control private.h handler worker/worker.h)
endfunction()

tpool_add_core(tpool_core)

add_library(tpool SHARED)
add_library(tpool_static STATIC)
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
  target_link_libraries(${library} PRIVATE $<BUILD_INTERFACE:tpool_core>)
  target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                             $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
endforeach()

# Lets a program that has the library's objects stand in for the shared library: its modules need none installed.
function(tpool_stand_in target)
  target_link_options(${target} PRIVATE LINKER:--export-dynamic LINKER:--version-script=${tpool_SOURCE_DIR}/src/tpool.map
                      LINKER:-soname,libtpool.so.${tpool_VERSION_MAJOR})
endfunction()

# The shared library finds it in a folder beside itself, in a build tree as in an install.
add_executable(tpool-host host/main.c)
tpool_may_include(tpool-host)
tpool_stand_in(tpool-host)
target_link_libraries(tpool-host PRIVATE tpool_core)
set_target_properties(tpool-host PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/tpool)
add_dependencies(tpool tpool-host)

if(NOT TPOOL_INSTALL)
  return()
endif()

include(CMakePackageConfigHelpers)
write_basic_package_version_file(tpoolConfigVersion.cmake COMPATIBILITY SameMajorVersion)
# Relative to the file itself, so that `cmake --install --prefix` and a moved tree both work.
file(RELATIVE_PATH pc_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(tpool.pc.in tpool.pc @ONLY)

install(TARGETS tpool tpool_static EXPORT tpool)
install(TARGETS tpool-host DESTINATION ${CMAKE_INSTALL_LIBDIR}/tpool)
install(FILES ${PROJECT_SOURCE_DIR}/include/tpool.h TYPE INCLUDE)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/tpool.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
install(EXPORT tpool NAMESPACE tpool:: FILE tpoolConfig.cmake DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/tpool)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/tpoolConfigVersion.cmake DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/tpool)
