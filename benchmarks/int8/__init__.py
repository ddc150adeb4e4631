"""Run a benchmark with its language models in int8, which is several times as fast on a CPU that lacks bfloat16.

`python -m benchmarks.int8 learning.open_answers calls:noisy`. Results are cached apart from those in full precision.
It takes models of Llama's architecture.
"""
