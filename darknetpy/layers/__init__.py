"""One file a layer: how it is parsed, shaped, stored and run.

Only the methods that run a layer import torch, so a cfg is checked and summarised without it.
"""
