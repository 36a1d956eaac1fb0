"""Every reason that the scheduler gives, as a typed value. `str(reason)` is its text.

Decisions pass these values and match on their types. No code reads the text back.
"""
