import signal

import pytest
from support import on_ranks

from dhsl_dist.cli import signals


def _signal_three_times(world):
    signals.ECHO_SECONDS, stop = -1, signals.StopSignals()
    with stop.caught():
        assert not stop.received()
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGTERM)
        assert stop.received()
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)


def test_a_later_ctrl_c_does_not_wait_for_the_save():
    on_ranks(1, _signal_three_times)


def test_after_a_failure_the_launchers_signal_ends_the_rank():
    before = signal.getsignal(signal.SIGTERM)
    with pytest.raises(RuntimeError), signals.StopSignals().caught():
        raise RuntimeError("another rank is gone")
    assert signal.getsignal(signal.SIGTERM) == before
