"""Reading results that were captured elsewhere."""
