/* The canc_verify of a Linux library. It is part of the harness: Python points it at `cryptography`. */
#include "../src/canc_pack.h"

bool (*canc_verifier)(const uint8_t *key, const uint8_t *message, size_t size, const uint8_t *signature);

bool canc_verify(const uint8_t key[32], const uint8_t *message, size_t size, const uint8_t signature[64]) {
  return canc_verifier != NULL && canc_verifier(key, message, size, signature);
}
