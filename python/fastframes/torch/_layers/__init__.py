"""Says which module of a model is at work, by the name that the model has for it."""
