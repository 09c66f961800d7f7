"""The `autograd` hook: the forward lines of derivatives, and notes on a backward pass's errors."""
