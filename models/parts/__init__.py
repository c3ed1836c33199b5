"""Encoders, decoders and the pieces they are made of."""
