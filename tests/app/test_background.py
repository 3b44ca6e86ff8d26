"""Work that a page shows as it comes."""

import pytest

from app.state.attack_traces import Collector


def test_a_failure_reaches_whoever_waits_and_is_not_kept():
    faults = [MemoryError()]

    def work():
        yield 1
        if faults:
            raise faults.pop()
        yield 2

    collector = Collector(work)
    collector.wait(60)
    assert collector.so_far() == ([1], False)
    with pytest.raises(MemoryError):
        collector.wait(60)
    collector.wait(60)
    assert collector.so_far() == ([1, 2], True)


def test_work_that_nobody_waits_for_pauses_and_later_goes_on(monkeypatch):
    collector = Collector(lambda: iter("abc"))
    with monkeypatch.context() as patch:
        patch.setattr("app.state.attack_traces._LINGER", -1000)  # as if the visitor had long left
        collector.wait(60)
    assert collector.so_far() == (["a"], False)
    collector.wait(60)
    assert collector.so_far() == (["a", "b", "c"], True)
