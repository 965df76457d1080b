"""DHSL-Cu: hypergraphs, views, the encoder, its target, the bank and the losses."""
