/* tanh(z / 2), which is also 2 sigmoid(z) - 1, for recurrent cells: one quintic for each whole number nearest to z.
 *
 * It is within 1.1e-6, and exactly -1 or 1 beyond 14.5. It needs no division and no branch. A NaN gives a NaN, and so
 * does an infinity. Each quintic is a least-squares fit at Chebyshev nodes, rounded one coefficient at a time.
 */
#ifndef CANC_TANH_TABLE_H
#define CANC_TANH_TABLE_H

#include "canc_float.h"

#define CANC_MIDDLE_PIECE 16
#define CANC_BOTH_SIDES(n, a, b, c, d, e, f) \
  [CANC_MIDDLE_PIECE + (n)] = {(a), (b), (c), (d), (e), (f)},  \
  [CANC_MIDDLE_PIECE - (n)] = {-(a), (b), -(c), (d), -(e), (f)}

/* Coefficients from the constant up. Rows of eight make an address one shift. */
static const float canc_tanh_pieces[2 * CANC_MIDDLE_PIECE][8] __attribute__((aligned(32))) = {
    [0] = {-1.0f},
    [CANC_MIDDLE_PIECE] = {-0.0f, 0.4999994f, 0.0f, -0.041645784f, 0.0f, 0.003991588f},
    CANC_BOTH_SIDES(1, 0.00060540414f, 0.49574238f, 0.012094423f, -0.059351157f, 0.013782159f, -0.00075643224f),
    CANC_BOTH_SIDES(2, -0.006411069f, 0.5113552f, 0.0015248955f, -0.05928697f, 0.016218962f, -0.001437884f),
    CANC_BOTH_SIDES(3, -0.12989122f, 0.75698406f, -0.19559743f, 0.020500513f, -6.874092e-05f, -9.6632306e-05f),
    CANC_BOTH_SIDES(4, -0.2237107f, 0.8989863f, -0.28177544f, 0.046707664f, -0.0040615248f, 0.00014712905f),
    CANC_BOTH_SIDES(5, -0.10663016f, 0.7719015f, -0.22649275f, 0.034659732f, -0.0027460242f, 8.9553374e-05f),
    CANC_BOTH_SIDES(6, 0.14352532f, 0.5440408f, -0.14331304f, 0.019448578f, -0.0013525527f, 3.839625e-05f),
    CANC_BOTH_SIDES(7, 0.40506485f, 0.34172764f, -0.08062741f, 0.009723938f, -0.00059722783f, 1.4898314e-05f),
    CANC_BOTH_SIDES(8, 0.6170486f, 0.19951764f, -0.042427365f, 0.004588126f, -0.00025163864f, 5.5872256e-06f),
    CANC_BOTH_SIDES(9, 0.7671747f, 0.110660076f, -0.02137322f, 0.002091851f, -0.00010353874f, 2.069922e-06f),
    CANC_BOTH_SIDES(10, 0.86471033f, 0.059021212f, -0.010430506f, 0.0009316972f, -4.2000465e-05f, 7.634482e-07f),
    CANC_BOTH_SIDES(11, 0.92426664f, 0.030502088f, -0.004965019f, 0.0004077184f, -1.6870714e-05f, 2.8112325e-07f),
    CANC_BOTH_SIDES(12, 0.9589241f, 0.015353913f, -0.002315483f, 0.00017590747f, -6.725742e-06f, 1.0345555e-07f),
    CANC_BOTH_SIDES(13, 0.9783194f, 0.0075570694f, -0.0010613035f, 7.499928e-05f, -2.6648872e-06f, 3.8064044e-08f),
    CANC_BOTH_SIDES(14, 0.9888246f, 0.0036478655f, -0.00047924637f, 3.1653555e-05f, -1.0504205e-06f, 1.4003646e-08f),
    CANC_BOTH_SIDES(15, 1.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f),
};

static inline float canc_table_tanhf(float z) {
  const canc_float_bits rounded = {(z < 15.0f ? z > -15.0f ? z : -15.0f : 15.0f) + 0x1.8p23f};
  const float *piece = canc_tanh_pieces[(rounded.bits + CANC_MIDDLE_PIECE) & 31u];
  float sum = piece[5];
  for (int power = 4; power >= 0; --power) sum = canc_fmaf(sum, z, piece[power]);
  return sum;
}

#endif
