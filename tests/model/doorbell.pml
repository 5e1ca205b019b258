/* src/shared/doorbell.c and a worker's sleep, for wakeups.pml and mailboxes.pml. A worker's `me` is its seat. */

#define SEATS 2
#define SUPERVISOR 7

mtype = { ASLEEP, AWAKE, RUNG };

byte idle, stopped; /* the header's bitmaps */
bool doorbell[SEATS], poked;
mtype rest[SEATS] = AWAKE;

/* Stands for the epoch: the processes that have read the present value of seat.rest. */
byte wakers[SEATS];

inline set_rest(seat, value)
{
    atomic { rest[seat] = value; wakers[seat] = 0 }
}

inline mark_rung()
{
    if
#ifdef BUG_NO_EPOCH
    :: rest[seat] == ASLEEP -> set_rest(seat, RUNG)
#else
    :: HAS(wakers[seat], me) -> set_rest(seat, RUNG)
#endif
    :: else
    fi
}

/* tp_wake, for the caller's `seat`. */
inline wake()
{
    if
    :: atomic { rest[seat] == ASLEEP -> ADD(wakers[seat], me) };
#ifdef BUG_MARK_BEFORE_RING
       atomic { mark_rung() };
       atomic { doorbell[seat] = true; seat = 0 }
#else
       doorbell[seat] = true;
       atomic { mark_rung(); seat = 0 }
#endif
    :: atomic { rest[seat] != ASLEEP -> seat = 0 }
    fi
}

inline wake_all()
{
    atomic { doorbell[0] = true; doorbell[1] = true }
}

/* tp_idle_seats */
#ifdef BUG_STOPS_ARE_IGNORED
#define IDLE_SEATS idle
#else
#define IDLE_SEATS (idle & ~stopped)
#endif

/* sleep_for_news. If it ends without news or a ring, keep-alive has passed. */
inline sleep_for_news(has_news, may_time_out)
{
    doorbell[me] = false;
    set_rest(me, ASLEEP);
    if
#ifndef BUG_NO_LOOK_BEFORE_SLEEP
    :: has_news
#endif
    :: else ->
       if
       :: atomic { doorbell[me] -> doorbell[me] = false }
       :: atomic { may_time_out -> timed_out = true }
       fi
    fi;
    set_rest(me, AWAKE)
}

/* Workers whose stop or continuation waitpid has yet to report. Under a debugger it never does. */
#ifdef DEBUGGER
#define UNREPORTED 0
#else
#define UNREPORTED ((halted ^ stopped) & alive & (BIT(SEATS) - 1))
#endif

/* tp_note_worker_stop */
inline note_worker_stop()
{
    atomic { UNREPORTED -> seat = LOWEST(UNREPORTED); stopped = stopped ^ BIT(seat) };
    atomic { doorbell[seat] = true; seat = 0 }
}
