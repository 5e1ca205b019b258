# A user's project in one language, C or CXX, that finds an installed tpool.
cmake_minimum_required(VERSION 3.21)
project(user LANGUAGES ${LANGUAGE})

find_package(tpool 1.0 REQUIRED)

add_compile_options(-Wall -Wextra -Wpedantic -Werror)
set_source_files_properties(../client.c ../shout.c PROPERTIES LANGUAGE ${LANGUAGE})
add_library(shout MODULE ../shout.c)
add_executable(client ../client.c)
add_executable(static_client ../client.c)
target_link_libraries(shout PRIVATE tpool::tpool)
target_link_libraries(client PRIVATE tpool::tpool)
target_link_libraries(static_client PRIVATE tpool::static)
