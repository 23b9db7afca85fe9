"""What a simulation is made of, and where its numbers lie in memory."""
