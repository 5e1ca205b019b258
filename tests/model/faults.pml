/* Death and stops at any step, for every model. A process has a number, `me`, and a bit in each set below.
 *
 * Its body is `{ ... } unless { DOOMED }`, so that a kill lands between any two steps, and its proctype is
 * `provided (CAN_RUN)`. A stop lasts until nothing else can move, which is when the models check that nobody
 * was waiting for the stopped process. */

#ifndef KILLS
#define KILLS 0
#endif
#ifndef STOPS
#define STOPS 0
#endif
#ifndef TIMEOUTS
#define TIMEOUTS 0
#endif
#ifndef CLIENTS
#define CLIENTS 1
#endif
#ifndef WORKERS
#define WORKERS 1
#endif
#ifndef TASKS
#define TASKS 1
#endif

#define BIT(n) (1 << (n))
#define HAS(set, n) (((set) & BIT(n)) != 0)
#define ADD(set, n) set = set | BIT(n)
#define REMOVE(set, n) set = set & ~BIT(n)
#define LOWEST(set) (HAS(set, 0) -> 0 : (HAS(set, 1) -> 1 : (HAS(set, 2) -> 2 : 3)))

#define DOOMED HAS(doomed, me)
/* init runs them in the order of `me`. The others stand still while one dies, which saves states. */
#define CAN_RUN (doomed == 0 && !HAS(halted, _pid - 1) || HAS(doomed, _pid - 1))

byte alive;
byte doomed; /* SIGKILL is on its way */
byte dead;   /* and the supervisor has not dealt with it yet */
byte halted;

inline kill(victim)
{
    REMOVE(halted, victim);
    ADD(doomed, victim)
}

inline die()
{
    REMOVE(alive, me);
    REMOVE(doomed, me);
    ADD(dead, me)
}

inline choose(one, set)
{
    if
    :: HAS(set, 0) -> one = 0
    :: HAS(set, 1) -> one = 1
    :: HAS(set, 2) -> one = 2
    :: HAS(set, 3) -> one = 3
    fi
}

hidden byte chosen;

proctype fate() provided (CAN_RUN)
{
    byte kills = KILLS, stops = STOPS;
    do
    :: atomic { kills && alive -> choose(chosen, alive); kills--; kill(chosen) }
    :: atomic { stops && alive -> choose(chosen, alive); ADD(halted, chosen); stops-- }
    :: atomic { kills || stops -> kills = 0; stops = 0 }
    od
}
