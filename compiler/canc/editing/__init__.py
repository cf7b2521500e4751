"""The language server. It knows no operator: all that it says of them comes from `canc.language`."""
