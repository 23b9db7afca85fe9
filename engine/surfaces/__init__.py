"""The surfaces of bodies of particles, for a whole batch on the device."""
