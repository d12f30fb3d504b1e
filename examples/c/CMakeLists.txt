# cmake -S . -B build -Ddpaot_DIR="$(dp cmake-dir)" && cmake --build build && build/water MODEL
cmake_minimum_required(VERSION 3.16)
project(water C)
find_package(dpaot CONFIG REQUIRED)
add_executable(water water.c)
target_link_libraries(water PRIVATE dpaot::dpaot)
