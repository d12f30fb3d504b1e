// For LAMMPS's list of fix styles.
#ifdef FIX_CLASS
// clang-format off
FixStyle(DEEPMD_DEVIATION,dpaot_lammps::FixDeviation);
FixStyle(DEEPMD_WATCH,dpaot_lammps::FixWatch);
// clang-format on
#else
#include "../fix_deviation.h"
#include "../fix_watch.h"
#endif
