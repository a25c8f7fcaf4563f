"""Finding a model's form and weights from data. Nothing here imports Lightning."""
