/* The calls of canc_lanes.h for a single row, so that a core without an FPU runs the same layers in plain C. */
#ifndef CANC_ONE_ROW_H
#define CANC_ONE_ROW_H

#include "canc_math.h"

#define CANC_PARTS 1
typedef float canc_rows;
typedef float canc_vector;

static inline float canc_rows_of(float x) { return x; }
static inline float canc_rows_add(float a, float b) { return a + b; }
static inline float canc_rows_scale(float x, float factor) { return x * factor; }
static inline float canc_rows_fma(float x, float weight, float sum) { return canc_fmaf(x, weight, sum); }
static inline float canc_rows_larger(float a, float b) { return a > b ? a : b; }
static inline float canc_rows_smaller(float a, float b) { return a < b ? a : b; }
static inline float canc_rows_at_least(float x, float low) { return low >= x ? low : x; }
static inline float canc_rows_max(float top, float x) { return x != x ? x : canc_rows_larger(x, top); }
static inline float canc_vector_tanh(float x) { return canc_quick_tanhf(x); }
static inline float canc_vector_sigmoid(float x) { return canc_quick_sigmoidf(x); }

#endif
