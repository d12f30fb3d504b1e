// For files that are compiled once per instruction set, with -DDPAOT_ISA=name.
#pragma once

#define DPAOT_QUOTE_(name) #name
#define DPAOT_QUOTE(name) DPAOT_QUOTE_(name)
#define DPAOT_JOIN_(a, b) a##b
#define DPAOT_JOIN(a, b) DPAOT_JOIN_(a, b)

#define DPAOT_ISA_NAME DPAOT_QUOTE(DPAOT_ISA)
#define DPAOT_ISA_KERNELS DPAOT_JOIN(kernels_, DPAOT_ISA)
