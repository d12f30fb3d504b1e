# find_package(dpaot) gives the target dpaot::dpaot. `dp cmake-dir` prints the value for dpaot_DIR.
if(NOT TARGET dpaot::dpaot)
  get_filename_component(_dpaot_root "${CMAKE_CURRENT_LIST_DIR}" DIRECTORY)
  add_library(dpaot::dpaot SHARED IMPORTED)
  set_target_properties(dpaot::dpaot PROPERTIES
    IMPORTED_LOCATION "${_dpaot_root}/libdpaot.so"
    IMPORTED_SONAME "libdpaot.so"
    INTERFACE_INCLUDE_DIRECTORIES "${_dpaot_root}/include")
  unset(_dpaot_root)
endif()
