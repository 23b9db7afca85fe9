"""Trees of rigid parts, whether a scene or a robot file gave them."""
