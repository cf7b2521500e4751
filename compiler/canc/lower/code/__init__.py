"""What every kernel is written with: tensors, calls, scratch memory and the spelling of C."""
