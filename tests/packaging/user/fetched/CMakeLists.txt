# A user's project that builds tpool with itself, and has tests of its own switched on.
cmake_minimum_required(VERSION 3.21)
project(user LANGUAGES C)
include(CTest)

include(FetchContent)
FetchContent_Declare(tpool GIT_REPOSITORY ${URL} GIT_TAG main)
FetchContent_MakeAvailable(tpool)

add_executable(client ../client.c ../shout.c)
target_compile_definitions(client PRIVATE OWN_POOL)
target_link_libraries(client PRIVATE tpool::tpool)
install(TARGETS client)
