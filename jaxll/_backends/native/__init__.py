"""A compiler from traced JAX programs to machine code for the host's processor.

`compiler.py` lists the passes in order. Nothing here knows a learner or a game.
"""
