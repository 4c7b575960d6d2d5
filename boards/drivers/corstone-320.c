/* Arm's Corstone-320 in the FVP. */
#define UART 0x58203000
#define FPGAIO 0x58202000

#include "corstone.h"
