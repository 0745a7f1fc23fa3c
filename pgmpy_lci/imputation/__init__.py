"""Single and multiple imputation, and pooling of analyses across imputed datasets."""
