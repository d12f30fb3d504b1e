// For LAMMPS's list of pair styles.
#ifdef PAIR_CLASS
// clang-format off
PairStyle(deepmd,dpaot_lammps::PairDeepmd);
PairStyle(deepspin,dpaot_lammps::PairDeepspin);
// clang-format on
#else
#include "../pair_deepmd.h"
#endif
