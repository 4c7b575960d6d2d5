/* Arm's Corstone-300 on an MPS3 or in the FVP. */
#define UART 0x49303000
#define FPGAIO 0x49302000

#include "corstone.h"
