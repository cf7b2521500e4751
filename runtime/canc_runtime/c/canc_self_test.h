/* What a self-test returns. A positive number is the first vector that failed, as numbered in golden.json. */
#ifndef CANC_SELF_TEST_H
#define CANC_SELF_TEST_H

#define CANC_SELF_TEST_PASSED 0
#define CANC_SELF_TEST_ARITHMETIC (-1) /* the FPU flushes to zero or rounds otherwise, or the compiler fuses */
#define CANC_SELF_TEST_CONSTANTS (-2)  /* a table or a weight is not what canc wrote */

#endif
