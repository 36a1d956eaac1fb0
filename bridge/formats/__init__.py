"""Everything that the bridge stores or has released. See docs/compatibility.md.

This package imports nothing else of the bridge, so no change of the model can alter a stored byte.
Its callers convert to and from its types field by field.
"""
