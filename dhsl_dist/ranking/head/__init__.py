"""The ranking head: its features, its weights, the edges that are held out for it, and its fit."""
