"""What a trained detector or table model puts into its artifact."""
