"""The algorithms, with no input or output of their own.

`base.Learner` is the interface, and `backward` and `stationary` are its two forms. Both repeat `backup.Backup` on rows
from `buffer.ReplayBuffer`. A backup is made of a target policy, a divergence and a function class.
"""
