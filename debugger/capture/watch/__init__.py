"""What runs inside the watched program, whose PYTHONPATH has this folder for `sitecustomize`.

The rest of graphdbg is imported only once there is something to save.
"""
