"""LSTM, GRU and plain RNN layers as a loop over time."""
