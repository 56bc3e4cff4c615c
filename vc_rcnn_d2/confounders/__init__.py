"""Mathematics on arrays: class means, effects from labels, and the collider filter."""
