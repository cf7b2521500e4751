"""The operators that have no kernel of canc's own, through TVM."""
