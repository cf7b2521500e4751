/* What canc asks of a compiler beyond C99. */
#ifndef CANC_COMPILER_H
#define CANC_COMPILER_H

/* Unless the compiler is told which paths are rare, they take registers from the one that every frame follows. */
#if defined(__GNUC__)
#define CANC_SELDOM __attribute__((noinline, unused))
#define CANC_APART __attribute__((noinline))
#define CANC_RARELY(condition) (__builtin_expect(!!(condition), 0) != 0)
#else
#define CANC_SELDOM
#define CANC_APART
#define CANC_RARELY(condition) (condition)
#endif

#endif
