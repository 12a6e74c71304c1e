"""The default model of format 2, as far as its stored runs need it to predict and explain.

It has a network for doubt and products of pairs in its readout, which today's model cannot express.
"""
