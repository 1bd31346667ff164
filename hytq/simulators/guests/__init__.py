"""--env-python: a simulator in another interpreter, the *guest*, which runs hytq's own simulator code from its files.

So whatever a guest imports may need only Python 3.10, Gymnasium 1.0 and NumPy.
"""
