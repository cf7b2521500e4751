"""The .canspec syntax: grammar, tree and diagnostics. It knows no operator and no block; canc checks those."""
