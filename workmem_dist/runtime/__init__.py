"""What one connection shares among its handles, workers and coordinators."""
