import numpy as np
import pytest

from featherlite.models import session as session_module
from featherlite.models.session import Session
from featherlite.models.settings import Settings
from support.commands import mirror


def test_a_session_refuses_what_the_interpreter_would():
    with pytest.raises(ValueError, match="The type differs"):
        Session(mirror((1, 2)), Settings()).run([np.ones((1, 2), np.int64)])


def test_only_a_new_shape_adds_to_the_load_time(monkeypatch):
    monkeypatch.setattr(session_module, "seconds_for", lambda call: call() or 1.0)
    session = Session(mirror((-1, 2)), Settings())
    session.load_ms, loads = 0, []
    for rows in (1, 1, 3, 3):
        values = np.arange(2 * rows, dtype=np.float32).reshape(rows, 2)
        assert session.run([values])[0].tolist() == values.tolist()
        loads.append(session.load_ms)
    assert loads == [1000, 1000, 2000, 2000]
