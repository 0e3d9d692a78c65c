"""What the user asked for: options, directives and datasets, read into neutral descriptions."""
