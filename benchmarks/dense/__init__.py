"""The networks as their reference implementations compute them.

They use ``[N, C, T, V]``, 1x1 convolutions and dense products.
They are the baseline of the benchmarks and the oracle of the tests, and share no code with the
library. Their parameters have the names of the authors' checkpoints, so that they can load those.
"""
