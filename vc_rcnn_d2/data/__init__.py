"""Images and boxes, from users' files to the model's input."""
