# Compiles the styles into LAMMPS itself. It runs just after LAMMPS's `project`, from the file that
# `dp lammps-plugin --cmake` writes. That sets DPAOT_LIBRARY, DPAOT_HEADERS, DPAOT_SOURCES and DPAOT_PYTHON_LITERAL.
if(CMAKE_VERSION VERSION_LESS 3.19)
  message(FATAL_ERROR "dpaot needs CMake 3.19 or newer; pip install cmake gives one")
endif()

set(DPAOT_STYLE_LISTS "${CMAKE_CURRENT_LIST_DIR}")
include("${CMAKE_CURRENT_SOURCE_DIR}/Modules/StyleHeaderUtils.cmake")
RegisterStyles("${DPAOT_STYLE_LISTS}")

function(dpaot_add_to_lammps)
  get_filename_component(library_folder "${DPAOT_LIBRARY}" DIRECTORY)
  target_sources(lammps PRIVATE ${DPAOT_SOURCES})
  set_property(SOURCE ${DPAOT_SOURCES} APPEND PROPERTY COMPILE_DEFINITIONS "DPAOT_PYTHON=${DPAOT_PYTHON_LITERAL}")
  target_compile_features(lammps PRIVATE cxx_std_17)
  target_include_directories(lammps PRIVATE "${DPAOT_STYLE_LISTS}" "${DPAOT_HEADERS}")
  target_link_libraries(lammps PRIVATE "${DPAOT_LIBRARY}")
  target_link_options(lammps PUBLIC "LINKER:-rpath,${library_folder}")  # unlike CMake's own, it survives an install
  message(STATUS "pair_style deepmd comes from dpaot, in ${library_folder}")
endfunction()

cmake_language(DEFER CALL dpaot_add_to_lammps)  # the target does not exist yet
