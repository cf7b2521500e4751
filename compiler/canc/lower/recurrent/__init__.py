"""LSTM, GRU and plain RNN layers as a loop over time, which TVM cannot import."""

from canc.lower.recurrent.layer import lower_recurrent

__all__ = ["lower_recurrent"]
