"""MJCF and URDF files, compiled by MuJoCo and turned into mechanisms."""
