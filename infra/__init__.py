"""Storage, MLflow and starting Ray."""
