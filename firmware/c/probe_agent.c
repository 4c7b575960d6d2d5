/* The agent over a debug probe. It takes the place of agent.c, and leaves any UART of the driver's unused. */
#define kiln_read_byte kiln_read_probe
#define kiln_write_byte kiln_write_probe
#include "agent.c"
#include "rtt.c"

static volatile struct rtt kiln_rtt;

void kiln_open_link(void) { rtt_open(&kiln_rtt, "SEGGER RTT"); }
uint8_t kiln_read_byte(void) { return rtt_read(&kiln_rtt); }
void kiln_write_byte(uint8_t byte) { rtt_write(&kiln_rtt, byte); }
