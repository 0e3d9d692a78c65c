"""The main job on an emulated tape library, beside the plain way of doing it."""
