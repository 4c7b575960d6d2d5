/* A user's main loop, which serves the agent through a debug probe beside a console of SEGGER's. */
#include <stdalign.h>
#include <stddef.h>

#include "model_agent.h"

static alignas(MODEL_ALIGNMENT) uint8_t arena[MODEL_AGENT_ARENA_SIZE];
static struct model_agent_rtt rings;
volatile uint32_t console[64];

int main(void) {
    static const struct model_agent_port port = {model_agent_rtt_read, model_agent_rtt_write, NULL, 0};
    for (unsigned i = 0; i < 10; i++) ((volatile char *)console)[i] = "SEGGER RTT"[i];
    console[4] = console[5] = 1;
    model_agent_rtt_open(&rings);
    for (;;)
        if (model_agent_rtt_pending()) model_agent_serve(&port, arena, NULL);
}
