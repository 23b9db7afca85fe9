"""What `sim.sense` gives."""
