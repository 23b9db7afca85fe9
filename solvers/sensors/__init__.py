"""What sensors measure: touch, within a step; and motion, loads and distances, from a state."""
