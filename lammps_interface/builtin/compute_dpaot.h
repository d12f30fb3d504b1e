// For LAMMPS's list of compute styles.
#ifdef COMPUTE_CLASS
// clang-format off
ComputeStyle(deeptensor/atom,dpaot_lammps::ComputeDeeptensor);
ComputeStyle(deepmd/extrapolation,dpaot_lammps::ComputeExtrapolation);
// clang-format on
#else
#include "../compute_deeptensor.h"
#include "../compute_extrapolation.h"
#endif
