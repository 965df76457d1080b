"""The incidence matrices, their hypergraphs and views, and propagation over them."""
