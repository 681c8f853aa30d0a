"""Network parts: tensors in, tensors out.

Axis letters, for the whole library:

    N rows in a dataset    E episodes             B windows or environments
    K steps in a window    T tokens in a window   Q tokens whose output is wanted
    D model width          H heads                C condition size
    O packed observation   A packed action        L categories of all actions
"""
