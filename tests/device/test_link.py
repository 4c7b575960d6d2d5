import pytest

from support import handmade
from support.handmade import SIZE
from tinykiln import BoardError
from tinykiln.boards import find_board
from tinykiln.device.connect import connect
from tinykiln.device.protocol import frames


def fresh_board():
    return connect(find_board("virtual-m4"), handmade.image("virtual-m4"))


def test_a_board_that_restarted_refuses_to_go_on():
    with fresh_board() as agent, pytest.raises(BoardError, match="restarted"):
        agent.run(seconds=5)


def test_the_agent_keeps_to_the_arena():
    with fresh_board() as agent:
        for offset, size in [(2 * SIZE, 1), (2 * SIZE - 1, 2), (0xFFFF_FFFF, 2)]:
            agent.identify()
            with pytest.raises(BoardError, match="refused a WRITE"):
                agent.write(offset, bytes(size))
            agent.identify()
            with pytest.raises(BoardError, match="refused a READ"):
                agent.read(offset, size)


def test_another_protocol_version_is_named(monkeypatch):
    monkeypatch.setattr(frames, "VERSION", 2)
    with fresh_board() as agent, pytest.raises(BoardError, match="uses protocol version 1"):
        agent.identify()
