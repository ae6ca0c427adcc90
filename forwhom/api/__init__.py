"""What the commands do, as Python functions. The only part that imports flows."""
