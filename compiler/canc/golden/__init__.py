"""Golden vectors: choosing them, recording what the built code gives, and writing the self-test."""
