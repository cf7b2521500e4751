"""Upper bounds on the instructions and the stack of a Cortex-M function, from its machine code. See docs/bounds.md."""
