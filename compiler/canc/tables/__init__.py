"""Tables as data: loading, labelling and splitting."""
