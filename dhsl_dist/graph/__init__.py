"""The incidence matrices, their hypergraphs and views, and propagation over them.

This package alone decides which edges a convolution sees, and what each of them weighs.
"""
