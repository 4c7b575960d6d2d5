"""The host's end of the conversation with the agent, over any transport. See docs/dev/protocol.md."""
