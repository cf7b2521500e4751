"""The operators of the language. Each class is the whole definition of one: arguments, type, training and code.

These modules load in `canc check`, so they import heavy libraries only inside the methods that train.
"""
