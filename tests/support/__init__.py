"""Inputs that the tests generate, and checks that several of them share."""
