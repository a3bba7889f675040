"""Naive Bayes over any mix of fields."""
