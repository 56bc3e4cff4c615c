"""The dictionary and prior, intervention by counting, and the collider filter."""
