"""Fast stand-ins for plain layers, and the only users of torch's private operators."""
