"""The share of processor time in which the GIL is held, by sampling. Linux only."""

import ctypes
import os
import signal

import numba


def share_holding_the_gil(work):
    """A profiling timer interrupts whichever thread is running, which says whether it holds it."""
    libraries = ctypes.CDLL(None)
    holds_gil = ctypes.CFUNCTYPE(ctypes.c_int)(("PyGILState_Check", libraries))
    add = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_uint64)(("eventfd_write", libraries))
    free, held = os.eventfd(1), os.eventfd(1)  # counters, which cannot be read at 0

    @numba.cfunc("void(int32)")
    def on_tick(_):
        add(held if holds_gil() else free, 1)

    libraries.signal(signal.SIGPROF, ctypes.c_void_p(on_tick.address))
    signal.setitimer(signal.ITIMER_PROF, 0.001, 0.001)
    try:
        work()
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, signal.SIG_IGN)
    without, within = (os.eventfd_read(each) - 1 for each in (free, held))
    return within / (without + within)
