// Some LAMMPS wheels lack this header, which theirs include. A forward declaration serves.
#pragma once

namespace LAMMPS_NS {
class json;
}
