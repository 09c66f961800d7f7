"""All that we know of torch's insides: its paths, private attributes and messages.

Each module lists what it assumes, with the torch function that the fact comes from, and a hook
checks those lists when it loads. Importing this package imports nothing that `import torch` has
not, so any other part of torch is imported inside the function that needs it.
"""
