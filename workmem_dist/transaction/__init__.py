"""What an attempt reads and stages, its journal, and the changes that an operator makes to the past."""
