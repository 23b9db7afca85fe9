"""What `sim[name]` gives, and the batch that it reads and writes."""
