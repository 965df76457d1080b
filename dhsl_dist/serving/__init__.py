"""The exported model, and the Recommender that answers from it."""
