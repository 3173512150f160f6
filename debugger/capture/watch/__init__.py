"""What runs inside the watched program. This folder is put on its PYTHONPATH.

So these modules are imported under their bare names, and load graphdbg only to save a call.
"""
