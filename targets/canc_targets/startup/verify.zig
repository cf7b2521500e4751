//! The default canc_verify: Ed25519 from Zig's standard library. It needs no heap and changes no global.
const Ed25519 = @import("std").crypto.sign.Ed25519;

export fn canc_verify(key: *const [32]u8, message: [*]const u8, size: usize, signature: *const [64]u8) bool {
    const public = Ed25519.PublicKey.fromBytes(key.*) catch return false;
    // Without the cofactor, as OpenSSL checks it on the host.
    Ed25519.Signature.fromBytes(signature.*).verifyStrict(message[0..size], public) catch return false;
    return true;
}
