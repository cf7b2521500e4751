/* Microkernels that run tree ensembles in x86-64 vectors. docs/vector-trees.md describes them and their tables. */
#ifndef CANC_VECTOR_TREES_H
#define CANC_VECTOR_TREES_H

#include "canc_vector_math.h"

#define CANC_BLOCK_ROWS 256

#if CANC_LANES > 4
#include <immintrin.h>
#include <stddef.h>

#define CANC_KERNEL __attribute__((always_inline, unused)) static inline
#define CANC_UNROLLED _Pragma("GCC unroll 16")

typedef uint32_t canc_key_vector __attribute__((vector_size(4 * CANC_LANES), aligned(4), may_alias));
typedef uint64_t canc_tree_step __attribute__((aligned(4), may_alias));

/* The first `count` floats, and then zeros. */
CANC_KERNEL canc_vector canc_load_first(const float *from, int32_t count) {
  if (count >= CANC_LANES) return *(const canc_vector *)from;
#if CANC_LANES == 16
  return _mm512_maskz_loadu_ps((__mmask16)((1u << count) - 1u), from);
#else
  return _mm256_maskload_ps(from, (__m256i)((canc_int_vector){0, 1, 2, 3, 4, 5, 6, 7} < count));
#endif
}

/* Whether every input is above its bound, and at most the bound that lies `stride` further on. A NaN is not. */
CANC_KERNEL int canc_is_inside(const float *input, int32_t count, const float *bounds, int32_t stride) {
  canc_int_vector inside = ~(canc_int_vector){0};
  for (int32_t first = 0; first < count; first += CANC_LANES) {
    const canc_vector x = canc_load_first(input + first, count - first);
    inside &= (x > *(const canc_vector *)(bounds + first)) & (x <= *(const canc_vector *)(bounds + stride + first));
  }
#if CANC_LANES == 16
  return _mm512_movepi32_mask((__m512i)inside) == 0xFFFF;
#else
  return _mm256_movemask_ps((__m256)inside) == 0xFF;
#endif
}

/* ---- One row: walks without branches ---- */

/* Unsigned integers that sort as up to 16 floats do. */
CANC_KERNEL void canc_walk_keys(uint32_t *keys, const float *input, int32_t count, int missing_is_high) {
  for (int32_t first = 0; first < 16 && first < count; first += CANC_LANES) {
    const canc_vector x = canc_load_first(input + first, count - first);
    const canc_key_vector bits = (canc_key_vector)x, sign = (canc_key_vector)((canc_int_vector)x >> 31);
    const canc_key_vector key = (bits ^ (sign | 0x80000000u)) - sign, is_number = (canc_key_vector)(x == x);
    *(canc_key_vector *)(keys + first) = missing_is_high ? key | ~is_number : key & is_number;
  }
}

/* A key above the threshold carries into the upper word, which is the low child's number. */
CANC_KERNEL uint64_t canc_walk_step(const uint32_t *steps, uint64_t node, uint32_t key) {
  uint64_t next = (((const canc_tree_step *)steps)[node] + key) >> 32;
  __asm__ volatile("" : "+r"(next) : : "memory"); /* or the compiler makes slow gathers, or reorders and spills */
  return next;
}

CANC_KERNEL float canc_add_leaf(float sum, float weight) {
  sum += weight;
  __asm__("" : "+x"(sum)); /* or the compiler makes slow gathers */
  return sum;
}

/* ---- One row: 16 small trees in lanes ---- */

#if CANC_LANES == 16
/* Each lane makes one test of 32 inputs. If the row goes high, the leaves on the low side are struck out. */
CANC_KERNEL __m512i canc_strike_leaves(__m512i left, __m512 first, __m512 second, const uint8_t *inputs,
                                       const uint32_t *tests) {
  const __m512i picked = _mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)inputs));
  const __m512 x = _mm512_permutex2var_ps(first, picked, second);
  return _mm512_mask_and_epi32(left, _mm512_cmp_ps_mask(x, _mm512_loadu_ps(tests), _CMP_NLE_UQ), left,
                               _mm512_loadu_si512(tests + 16));
}
#endif

/* ---- A block of rows in byte lanes ---- */

#ifdef __AVX512VBMI__
#define CANC_BYTE_LANES 64
#define CANC_X86(operation) _mm512_##operation
typedef __m512 canc_floats;
typedef __m512i canc_integers;
#else
#define CANC_BYTE_LANES 32
#define CANC_X86(operation) _mm256_##operation
typedef __m256 canc_floats;
typedef __m256i canc_integers;
#endif
#define CANC_FLOAT_LANES (CANC_BYTE_LANES / 4)
#define CANC_BLOCK_VECTORS (CANC_BLOCK_ROWS / CANC_BYTE_LANES)

/* Four neighbouring inputs of every fourth row. */
CANC_KERNEL canc_floats canc_load_quads(const float *const *rows, size_t first, int32_t width) {
  __m128 quads[CANC_FLOAT_LANES / 4];
  CANC_UNROLLED
  for (int i = 0; i < CANC_FLOAT_LANES / 4; ++i) {
    const float *row = rows[4 * i];
    quads[i] = width >= 4 ? _mm_loadu_ps(row + first) : _mm_setr_ps(row[0], row[width > 1], row[width - 1], 0.0f);
  }
#if CANC_BYTE_LANES == 64
  return _mm512_insertf32x4(
      _mm512_insertf32x4(_mm512_insertf32x4(_mm512_castps128_ps512(quads[0]), quads[1], 1), quads[2], 2), quads[3], 3);
#else
  return _mm256_insertf128_ps(_mm256_castps128_ps256(quads[0]), quads[1], 1);
#endif
}

/* One step of a binary search through thresholds that are stored as a heap. */
CANC_KERNEL canc_integers canc_search_step(const float *heap, int level, canc_integers node, canc_floats x) {
  const canc_integers twice = CANC_X86(add_epi32)(node, node);
  const float *from = heap + (1 << level < CANC_FLOAT_LANES ? 0 : 1 << level);
#if CANC_BYTE_LANES == 64
  const __m512 first = _mm512_loadu_ps(from);
  const __m512 threshold = level == 0   ? _mm512_set1_ps(heap[1])
                           : level == 5 ? _mm512_permutex2var_ps(first, node, _mm512_loadu_ps(from + 16))
                                        : _mm512_permutexvar_ps(node, first);
  return _mm512_mask_add_epi32(twice, _mm512_cmp_ps_mask(x, threshold, _CMP_GT_OQ), twice, _mm512_set1_epi32(1));
#else
#define CANC_EIGHT(first) _mm256_permutevar8x32_ps(_mm256_loadu_ps(from + (first)), node)
#define CANC_BY_BIT(bit, clear, set) _mm256_blendv_ps(clear, set, (__m256)_mm256_slli_epi32(node, 31 - (bit)))
  __m256 threshold = level == 0 ? _mm256_set1_ps(heap[1]) : CANC_EIGHT(0);
  if (level >= 4) threshold = CANC_BY_BIT(3, threshold, CANC_EIGHT(8));
  if (level == 5) threshold = CANC_BY_BIT(4, threshold, CANC_BY_BIT(3, CANC_EIGHT(16), CANC_EIGHT(24)));
  return _mm256_sub_epi32(twice, (__m256i)_mm256_cmp_ps(x, threshold, _CMP_GT_OQ));
#endif
}

/* Where each float's search ends, as a byte: from 2^levels up, or -1 for a NaN. */
CANC_KERNEL canc_integers canc_rank(const canc_floats x[4], const float *heap, int32_t levels) {
  canc_integers node[4];
  CANC_UNROLLED
  for (int i = 0; i < 4; ++i) node[i] = CANC_X86(set1_epi32)(1);
  CANC_UNROLLED
  for (int level = 0; level < 6; ++level) {
    if (level > 0 && level >= levels) break;
    CANC_UNROLLED
    for (int i = 0; i < 4; ++i) node[i] = canc_search_step(heap, level, node[i], x[i]);
  }
  CANC_UNROLLED
  for (int i = 0; i < 4; ++i) node[i] |= (canc_integers)(x[i] != x[i]);
  return CANC_X86(packs_epi16)(CANC_X86(packs_epi32)(node[0], node[1]), CANC_X86(packs_epi32)(node[2], node[3]));
}

/* `plan` has, for each quad of inputs, its first input and its number of searches; and for each search its input in
 * the quad, its levels, and the columns to write with NaN lowest and with NaN highest, or -1. */
CANC_KERNEL void canc_rank_rows(const float *const *rows, int32_t width, const int32_t *plan, int32_t quads,
                                const float *heaps, canc_integers *columns) {
  for (int part = 0; part < CANC_BLOCK_VECTORS; ++part, rows += CANC_BYTE_LANES, ++columns) {
    const int32_t *next = plan;
    const float *heap = heaps;
    for (int32_t quad = 0; quad < quads; ++quad) {
      const size_t first = (size_t)*next++;
      canc_floats x[4][4];
      for (int i = 0; i < 4; ++i) {
        const float *const *own = rows + i * CANC_FLOAT_LANES;
        const canc_floats a = canc_load_quads(own, first, width), b = canc_load_quads(own + 1, first, width);
        const canc_floats c = canc_load_quads(own + 2, first, width), d = canc_load_quads(own + 3, first, width);
        const canc_floats ab01 = CANC_X86(unpacklo_ps)(a, b), ab23 = CANC_X86(unpackhi_ps)(a, b);
        const canc_floats cd01 = CANC_X86(unpacklo_ps)(c, d), cd23 = CANC_X86(unpackhi_ps)(c, d);
        x[0][i] = CANC_X86(shuffle_ps)(ab01, cd01, 0x44), x[1][i] = CANC_X86(shuffle_ps)(ab01, cd01, 0xEE);
        x[2][i] = CANC_X86(shuffle_ps)(ab23, cd23, 0x44), x[3][i] = CANC_X86(shuffle_ps)(ab23, cd23, 0xEE);
      }
      for (int32_t searches = *next++; searches > 0; --searches, heap += 1 << next[1], next += 4) {
        const canc_integers ranks = canc_rank(x[next[0]], heap, next[1]);
        if (next[2] >= 0) columns[next[2] * CANC_BLOCK_VECTORS] = ranks;
        if (next[3] >= 0) columns[next[3] * CANC_BLOCK_VECTORS] = ranks & CANC_X86(set1_epi8)(0x7F);
      }
    }
  }
}

/* Test n moves the rows that are at one place, and above its threshold, to place n. Its three words are its column's
 * offset in bytes, and the threshold and that place in every byte. */
CANC_KERNEL void canc_sort_rows(canc_integers *places, const int32_t *tests, int32_t count, const char *columns) {
  canc_integers to = CANC_X86(set1_epi8)(0);
  CANC_UNROLLED
  for (int i = 0; i < CANC_BLOCK_VECTORS; ++i) places[i] = to;
  _Pragma("GCC unroll 1")
  for (; count > 0; --count, tests += 3) {
    const canc_integers *ranks = (const canc_integers *)(columns + tests[0]);
    const canc_integers threshold = CANC_X86(set1_epi32)(tests[1]), from = CANC_X86(set1_epi32)(tests[2]);
    to = CANC_X86(add_epi8)(to, CANC_X86(set1_epi8)(1));
    CANC_UNROLLED
    for (int i = 0; i < CANC_BLOCK_VECTORS; ++i) {
#if CANC_BYTE_LANES == 64
      const __mmask64 moves = _mm512_mask_cmpeq_epi8_mask(_mm512_cmpgt_epi8_mask(ranks[i], threshold), places[i], from);
      places[i] = _mm512_mask_mov_epi8(places[i], moves, to);
#else
      const __m256i moves = _mm256_cmpgt_epi8(ranks[i], threshold) & _mm256_cmpeq_epi8(places[i], from);
      places[i] = _mm256_max_epu8(places[i], moves & to);
#endif
    }
  }
}

/* `planes` has the weights' first bytes, then their second bytes, and so on, `size` of each. */
CANC_KERNEL void canc_add_weights(float *sums, canc_integers places, const uint8_t *planes, int32_t size) {
  canc_integers bytes[4];
  CANC_UNROLLED
  for (int i = 0; i < 4; ++i) {
#if CANC_BYTE_LANES == 64
    const __m512i first = _mm512_loadu_si512(planes + i * size);
    bytes[i] = size <= 64 ? _mm512_permutexvar_epi8(places, first)
                          : _mm512_permutex2var_epi8(first, places, _mm512_loadu_si512(planes + i * size + 64));
#else
    bytes[i] = _mm256_setzero_si256();
#endif
  }
#if CANC_BYTE_LANES == 32
  for (int32_t first = 0; first < size; first += 16, places = _mm256_sub_epi8(places, _mm256_set1_epi8(16))) {
    const __m256i index = _mm256_adds_epu8(places, _mm256_set1_epi8(0x70)); /* any but these 16 picks a zero */
    CANC_UNROLLED
    for (int i = 0; i < 4; ++i) {
      const __m128i sixteen = _mm_loadu_si128((const __m128i *)(planes + i * size + first));
      bytes[i] |= _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(sixteen), index);
    }
  }
#endif
  {
    /* Unpacking undoes the order that canc_rank packed the rows in. */
    const canc_integers a = CANC_X86(unpacklo_epi8)(bytes[0], bytes[1]);
    const canc_integers b = CANC_X86(unpacklo_epi8)(bytes[2], bytes[3]);
    const canc_integers c = CANC_X86(unpackhi_epi8)(bytes[0], bytes[1]);
    const canc_integers d = CANC_X86(unpackhi_epi8)(bytes[2], bytes[3]);
    canc_floats *to = (canc_floats *)sums;
    to[0] += (canc_floats)CANC_X86(unpacklo_epi16)(a, b), to[1] += (canc_floats)CANC_X86(unpackhi_epi16)(a, b);
    to[2] += (canc_floats)CANC_X86(unpacklo_epi16)(c, d), to[3] += (canc_floats)CANC_X86(unpackhi_epi16)(c, d);
  }
}

/* `plan` has, for each tree, its number of tests and those tests, then its number of scores and those scores. */
CANC_KERNEL void canc_add_trees(float *sums, const int32_t *plan, int32_t trees, const uint8_t *planes,
                                const canc_integers *columns) {
  for (; trees > 0; --trees) {
    const int32_t tests = *plan++, size = (tests + 16) & ~15;
    canc_integers places[CANC_BLOCK_VECTORS];
    canc_sort_rows(places, plan, tests, (const char *)columns);
    plan += 3 * tests;
    for (int32_t scores = *plan++; scores > 0; --scores, ++plan, planes += 4 * size) {
      float *own = sums + *plan * CANC_BLOCK_ROWS;
      CANC_UNROLLED
      for (int i = 0; i < CANC_BLOCK_VECTORS; ++i) canc_add_weights(own + i * CANC_BYTE_LANES, places[i], planes, size);
    }
  }
}

#endif
#endif
