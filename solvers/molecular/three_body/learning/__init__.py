"""From frames to a potential: settings, the loss, least squares, training, their caches, and the errors."""
