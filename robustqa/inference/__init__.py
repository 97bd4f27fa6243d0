"""From a model to logits, and from logits to answers."""
