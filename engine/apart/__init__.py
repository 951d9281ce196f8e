"""Native libraries, in a process of their own that never imports torch.

So their work can be cancelled and holds up no window, a crash becomes a message, and on macOS two
copies of OpenMP never meet.
"""
