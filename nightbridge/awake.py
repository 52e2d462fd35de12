"""A clock that stands still while this process is suspended, so that a pause is charged to no budget or deadline."""

import threading
import time

BEAT = 0.5  # seconds between two looks at the system's clock
LONGEST_GAP = 3.0  # a longer one between two looks was a pause: Ctrl-Z, a scheduler's suspension, a frozen machine

_lock = threading.Lock()
_last_look: float | None = None
_paused = 0.0


def now() -> float:
    """Like `time.monotonic`, less the pauses since the first call."""
    global _last_look, _paused
    with _lock:
        look = time.monotonic()
        if _last_look is None:
            threading.Thread(target=_keep_looking, daemon=True, name="awake").start()
        elif look - _last_look > LONGEST_GAP:
            _paused += look - _last_look
        _last_look = look
        return look - _paused


def _keep_looking() -> None:
    while True:
        time.sleep(BEAT)
        now()
