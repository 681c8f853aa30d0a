"""Logged episodes: reading, checking, labelling and sampling them."""
