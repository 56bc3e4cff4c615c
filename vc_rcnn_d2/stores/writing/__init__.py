"""The resumable job that writes a store, and its account of what it wrote."""
