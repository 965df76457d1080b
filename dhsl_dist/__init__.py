"""Sharded DHSL-Cu: a recommender for multi-behaviour logs."""
