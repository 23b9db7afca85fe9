"""What users pass to setters, and how it reaches the columns of a batch's rows."""
